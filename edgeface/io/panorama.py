"""The Photo Sphere (GPano) properties in XMP metadata, which make a viewer show an image as a panorama."""

from __future__ import annotations

import re
from typing import NamedTuple

GEOMETRY_PROPERTIES = (
    "FullPanoWidthPixels",
    "FullPanoHeightPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
    "PosePitchDegrees",
    "PoseRollDegrees",
)
"""The numeric properties that a copy keeps. The others include dates, software names and the compass heading."""
_NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]{1,9}(\.[0-9]{1,20})?")
MIN_WRAPPING_FRACTION = 0.998
"""The fraction of 360 degrees from which a panorama's edges meet. Stitchers may drop a column."""


class Panorama(NamedTuple):
    """An equirectangular projection. `geometry` has those `GEOMETRY_PROPERTIES` that the file states, as text."""

    geometry: dict[str, str]

    @property
    def wraps_around(self) -> bool:
        """Whether the right edge of the image continues at its left edge."""
        full_width = float(self.geometry.get("FullPanoWidthPixels", 0))
        return float(self.geometry.get("CroppedAreaImageWidthPixels", full_width)) >= MIN_WRAPPING_FRACTION * full_width

    def to_xmp(self) -> bytes:
        """Return an XMP packet with only the projection and its geometry."""
        properties = {"ProjectionType": "equirectangular", "UsePanoramaViewer": "True", **self.geometry}
        attributes = " ".join(f'GPano:{name}="{value}"' for name, value in properties.items())
        return (
            '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
            f'<rdf:Description rdf:about="" xmlns:GPano="{_NAMESPACE}" {attributes}/></rdf:RDF></x:xmpmeta>'
        ).encode()


def parse_panorama(xmp: object) -> Panorama | None:
    """Return the equirectangular panorama that `xmp`, the "xmp" entry of a PIL image's `info`, describes, or None."""
    text = xmp.decode(errors="replace") if isinstance(xmp, bytes) else str(xmp)
    declaration = re.search(rf"""xmlns:([\w.-]+)\s*=\s*["']{re.escape(_NAMESPACE)}["']""", text)
    if declaration is None:
        return None
    # RDF stores a property either as an attribute or as an element.
    properties = dict(re.findall(rf"""[\s<]{re.escape(declaration[1])}:(\w+)\s*(?:=\s*["']|>)\s*([^\s"'<]+)""", text))
    if properties.get("ProjectionType", "").lower() != "equirectangular":
        return None
    return Panorama(
        {name: properties[name] for name in GEOMETRY_PROPERTIES if _NUMBER_PATTERN.fullmatch(properties.get(name, ""))}
    )
