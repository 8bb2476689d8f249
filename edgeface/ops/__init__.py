"""Operations on boxes and pixel arrays: NMS, cropping, alignment, drawing and masks."""
