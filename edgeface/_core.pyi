"""The compiled detection core.

Boxes are (N, 4) float32 xyxy in pixels. Regions are (N, 6) float32 rows of left, top, right, bottom, min_face_size and
max_face_size, where the box bounds the face centers. Pixels are (H, W) or (H, W, C) uint8 with any strides. A cell is
2x2 luma pixels with one chroma sample.
"""

from collections.abc import Callable

from numpy import ndarray

type _Detections = tuple[ndarray, ndarray, ndarray | None]  # (N, 4) boxes, (N,) logits, (N, 5, 2) landmarks

SOURCE_DIGEST: str
FACE_ASPECT: float
FINAL_NMS: tuple[float, float]  # iou_threshold, iomin_threshold
NETWORK_INPUT_CHANNELS: int
FERN_WINDOW: tuple[int, int, int]  # face height in pixels, columns and rows in cells
RECT_LEVELS: int
HOG_SPAN: int
HOG_FEATURES: int
FERN_DEPTH: int
FERNS_PER_THRESHOLD: int
SCORE_UNIT: float
BOX_DELTA_UNIT: float

def get_simd_path() -> str:
    """Return the name of the SIMD path in use."""

def get_simd_paths() -> list[str]:
    """Return the SIMD paths that this CPU supports, fastest first."""

def run_in_parallel(job_count: int, thread_count: int, function: Callable[[int], object]) -> None:
    """Call `function` with each index below `job_count` on the thread pool, and re-raise the first exception."""

class CropSpec:
    """A crop of `cols` x `rows` cells, centered on a box and scaled so that the face is `face_size` pixels tall."""

    shape: list[int]  # height, width and channels of the network input
    def __init__(
        self, face_size: float, cols: int, rows: int, aspect_ratio: float, space_to_depth: bool = False
    ) -> None: ...

class NmsConfig:
    def __init__(
        self, iou_threshold: float, iomin_threshold: float, iomin_min_score: float, mean_shift: bool
    ) -> None: ...

class BoxDecoder:
    """Bounding-box regression, score fusion and NMS with box voting."""

    def __init__(
        self,
        aspect_ratio: float,
        size_bias_gain: float,
        size_bias_max_size: float,
        size_bias_reference_size: float,
        size_delta_scale: float,
    ) -> None: ...
    def compute_size_bias(self, face_size: float) -> float:
        """Return the logit bias of a face of `face_size` pixels."""
    def decode(
        self, boxes: ndarray, outputs: ndarray, logit_threshold: float, nms: NmsConfig, vote_weight: float
    ) -> _Detections:
        """Decode (N, 5) or (N, 15) `outputs`: logit, dx, dy, log width, log height and optional landmark offsets."""

class ContrastStretch:
    """A per-channel linear contrast stretch, estimated from `pixels`."""

    is_needed: bool
    def __init__(self, pixels: ndarray) -> None: ...
    def get_lookup_table(self) -> ndarray:
        """Return the (3, 256) uint8 output for each channel and input value."""

class Pyramid:
    """The octaves of a frame, from `first_octave` (0 or 1) down to one pixel."""

    def __init__(
        self,
        pixels: ndarray,
        first_octave: int = 1,
        thread_count: int = 1,
        contrast_stretch: ContrastStretch | None = None,
    ) -> None: ...
    @staticmethod
    def create_lazy(pixels: ndarray, contrast_stretch: ContrastStretch | None) -> Pyramid:
        """Return a pyramid that downscales only the regions that are sampled."""
    def extract_network_crops(self, boxes: ndarray, crop_spec: CropSpec, normalize: bool = True) -> ndarray:
        """Return (N, *crop_spec.shape) uint8 inputs. `normalize` normalizes each crop's brightness and contrast."""
    def extract_cells(self, step: float, col: int, row: int, cols: int, rows: int) -> ndarray:
        """Return (rows, cols, 8) uint8 cells from cell (col, row), at `step` frame pixels per output pixel."""
    def extract_npd_patches(self, boxes: ndarray, crop_spec: CropSpec) -> ndarray:
        """Return (N, get_patch_size(cols, rows)) uint8 NPD features."""

def get_patch_size(cols: int, rows: int) -> int:
    """Return the size in bytes of an NPD patch of `cols` x `rows` cells."""

def convert_yuv_to_rgb(
    y: ndarray, u: ndarray, v: ndarray, red_weight: float, blue_weight: float, full_range: bool
) -> ndarray:
    """Convert 4:2:0 or 4:2:2 uint8 planes to (H, W, 3) RGB. The weights are the luma coefficients Kr and Kb."""

def compute_thumbnail(pixels: ndarray) -> ndarray:
    """Return an (80,) float32 thumbnail with zero mean and unit norm, or zeros for a blank frame."""

def compute_integral_uint8(values: ndarray) -> ndarray:
    """Return the (H + 1, W + 1) int64 integral image of (H, W) uint8 `values`."""

def compute_integral_float64(values: ndarray) -> ndarray:
    """Return the (H + 1, W + 1) float64 integral image of (H, W) `values`."""

def nms(
    boxes: ndarray, scores: ndarray, iou_threshold: float, iomin_threshold: float = 1.0, iomin_min_score: float = ...
) -> ndarray:
    """Return the indices that greedy NMS keeps, by descending score.

    IoMin (intersection over the smaller area) applies only to kept boxes that score at least `iomin_min_score`.
    """

def exclude_overlapping(boxes: ndarray, tracked_boxes: ndarray) -> ndarray:
    """Return the indices of the `boxes` that neither duplicate nor lie mostly inside one of `tracked_boxes`."""

def build_search_regions(boxes: ndarray, scale: float, size_tolerance: float = ...) -> ndarray:
    """Return (N, 6) regions: each box scaled by `scale`, for face sizes within a factor of `size_tolerance`."""

def mean_shift_nms(boxes: ndarray, logits: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Return each cluster's best input index (K,), box (K, 4) and logit (K,), by descending logit."""

def compute_score_map(boxes: ndarray, scores: ndarray, width: int, height: int) -> ndarray:
    """Return the (height, width) float32 score sum of the boxes that cover each pixel."""

def find_omega_boxes(
    boxes: ndarray, scores: ndarray, min_face_size: float, min_score: float, aspect_ratio: float
) -> tuple[ndarray, ndarray]:
    """Return the (K, 4) boxes and (K,) scores of the local maxima of Omega (sum times mean) on the score map."""

def compute_hog_scores(cells: ndarray, weights: ndarray) -> ndarray:
    """Return the (rows // 2 - HOG_SPAN + 1, cols // 2 - HOG_SPAN + 1) window scores of (rows, cols, 8) `cells`."""

def compute_distance_transform(scores: ndarray, deformation_cost: ndarray) -> tuple[ndarray, ndarray]:
    """Return the (H, W) maxima of part score minus deformation cost, and their (H, W, 2) columns and rows.

    `deformation_cost` is (anchor x, anchor y, stiffness x, stiffness y).
    """

def postprocess_detections(
    boxes: ndarray, logits: ndarray, width: float, height: float, min_face_size: float, max_face_size: float
) -> tuple[ndarray, ndarray, ndarray]:
    """Filter by height and return the kept indices (K,), boxes clipped to the frame (K, 4) and confidences (K,)."""

class Ferns:
    """Oblivious trees: (F, FERN_DEPTH, 4) int32 splits of (a, b, low, span), and (F, 2**FERN_DEPTH) int8 leaves."""

    def __init__(self, splits: ndarray, leaves: ndarray) -> None: ...
    def compute_scores(self, patches: ndarray) -> ndarray:
        """Return the (N,) int32 leaf sums of (N, patch size) uint8 `patches`."""

class ScaleSchedule:
    """Face heights of `first_face_size * ratio**k`, with rejection threshold offsets for small and truncated faces."""

    def __init__(
        self,
        first_face_size: float,
        ratio: float,
        large_face_size: float = 1,
        size_penalty: float = 0,
        edge_bonus: int = 0,
    ) -> None: ...

class FernScanner:
    """The sliding-window soft cascade of ferns, with box regression."""

    def __init__(
        self, ferns: Ferns, x_regressor: Ferns, y_regressor: Ferns, size_regressor: Ferns, aspect_ratio: float
    ) -> None: ...
    def scan_windows(
        self, pyramid: Pyramid, regions: ndarray, schedule: ScaleSchedule, rejection_thresholds: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        """Return the (N, 4) boxes, (N,) scores and (N, patch size) patches of the windows that pass."""

class ScanPass:
    """One scan, with `schedule` in multiples of the minimum face size. Scores are (score - offset) / scale."""

    def __init__(
        self,
        scanner: FernScanner,
        schedule: ScaleSchedule,
        rejection_thresholds: list[int],
        score_offset: float,
        score_scale: float,
    ) -> None: ...

class FernProposer:
    def __init__(self, passes: list[ScanPass], iou_threshold: float) -> None: ...
    def propose(
        self, pyramid: Pyramid, regions: ndarray, min_face_size: float, thread_count: int
    ) -> tuple[ndarray, ndarray]:
        """Return the (N, 4) boxes and (N,) scores of all passes, after NMS with box voting."""

class Forest:
    """A soft cascade of T complete trees: (T, 2**depth - 1, 4) splits, (T, 2**depth) leaves and (T,) thresholds."""

    def __init__(self, splits: ndarray, leaves: ndarray, rejection_thresholds: ndarray, feature_count: int) -> None: ...
    def compute_scores(self, rows: ndarray) -> ndarray:
        """Return the (N,) scores of (N, feature_count) uint8 `rows`; rejected rows get -inf."""

class IntegralChannels:
    """Integral images of (rows, cols, 8) `cells`, for windows of `window_size` cells."""

    def __init__(self, is_haar: bool, window_size: int, cells: ndarray) -> None: ...

class RectangleFeatures:
    """(F, 12) `features`: channel, offset, and two rectangles of x1, y1, x2, y2 and weight."""

    def __init__(self, is_haar: bool, window_size: int, features: ndarray) -> None: ...
    def compute_values(self, windows: ndarray) -> ndarray:
        """Return the (N, F) unquantized values of (N, window_size**2 * 8) uint8 `windows`."""

class RectangleCascade:
    def __init__(self, features: RectangleFeatures, forest: Forest) -> None: ...
    def scan(self, channels: IntegralChannels, score_threshold: float) -> ndarray:
        """Return (N, 3) rows of column, row (in cells) and score for the windows that pass."""

class Network:
    """A network on any backend."""

class CallbackNetwork(Network):
    def __init__(self, function: Callable[[ndarray], ndarray]) -> None: ...

class NativeNetwork(Network):
    def run(self, batch: ndarray) -> ndarray:
        """Map (N, rows, cols, channels) uint8 to (N, outputs) or (N, rows', cols', outputs) float32."""

class NetworkBuilder:
    """Validates and packs layers. Methods take and return tensor indices, and tensor 0 is the input.

    Weights are (outputs, rows, cols, inputs). `scale` and `zero_point` quantize a layer's uint8 output.
    """

    def __init__(self, rows: int, cols: int, channels: int) -> None:
        """`rows` and `cols` are 0 if they are free."""
    def set_input_quantization(self, scale: float, zero_point: int) -> None: ...
    def add_convolution(
        self,
        input: int,
        weights: ndarray,
        weight_scales: ndarray,
        biases: ndarray,
        stride: int,
        padding: int,
        scale: float,
        zero_point: int,
    ) -> int: ...
    def add_sum(self, first: int, second: int, scale: float, zero_point: int) -> int: ...
    def add_max_pool(self, input: int, kernel_size: int, stride: int, padding: int) -> int: ...
    def add_upsample_2x(self, input: int) -> int: ...
    def add_flatten(self, input: int) -> int: ...
    def build(
        self, input: int, weights: ndarray, biases: ndarray, padding: int, dilation: int, is_flat: bool
    ) -> NativeNetwork:
        """Append the float head."""

class VerificationStep:
    """Crops, runs a network, fuses the scores, decodes the boxes and applies NMS."""

    def __init__(
        self,
        network: Network,
        crop_spec: CropSpec,
        decoder: BoxDecoder,
        nms: NmsConfig,
        current_weight: float,
        previous_weight: float,
        logit_threshold: float | None,
        threshold_offset: float,
        with_landmarks: bool,
        box_scale: float = 1,
        uncertain_range: tuple[float, float] | None = None,
    ) -> None: ...

def run_verification_steps(
    steps: list[VerificationStep],
    pyramids: list[Pyramid],
    boxes: ndarray,
    scores: ndarray | None,
    logit_threshold: float,
    thread_count: int,
) -> _Detections:
    """Run the steps in order on (N, 4) xyxy `boxes` with (N,) logits. Each step crops from its own pyramid."""

def run_network_on_crops(
    network: Network, crop_spec: CropSpec, pyramid: Pyramid, boxes: ndarray, thread_count: int
) -> ndarray:
    """Return the flat float32 outputs of the normalized crops of (N, 4) xyxy `boxes`."""

class Tracker:
    """A multi-face tracker whose IDs are `first_id + k * id_step`. A tick is 1/30 s."""

    def __init__(self, first_id: int, id_step: int, max_missed_ticks: float, min_evidence: float) -> None: ...
    def update(
        self,
        pixels: ndarray,
        allowed_regions: ndarray,
        logit_threshold: float,
        verify: Callable[[ndarray, float], _Detections],
        search: Callable[[ndarray, float, ndarray], _Detections],
        with_landmarks: bool,
        elapsed_ticks: float,
    ) -> tuple[_Detections, ndarray, dict[int, tuple[bool, bool, float]]]:
        """Process one frame. Return the detections, their (N,) IDs, and (is_observed, is_confirmed, quality) by ID.

        The callbacks are `verify(predicted_boxes, threshold)` and `search(regions, threshold, tracked_boxes)`.
        """
    def clear(self) -> None:
        """End every track."""
    def pop_ended_tracks(self) -> list[tuple[int, bool, int]]:
        """Return (ID, is_confirmed, ID that it was merged into or 0) of the tracks ended since the previous call."""
