"""Face regions of the Metadata Working Group (MWG) schema in an XMP document.

The document is edited as a DOM, which preserves the prefixes, comments and processing instructions of other programs.
"""

from __future__ import annotations

from collections.abc import Iterator
from xml.dom import minidom
from xml.parsers.expat import ExpatError
from xml.sax.saxutils import escape

import numpy as np

from edgeface.pipelines.conversions import convert_boxes

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
MWG = "http://www.metadataworkinggroup.com/schemas/regions/"
AREA = "http://ns.adobe.com/xmp/sType/Area#"
DIMENSIONS = "http://ns.adobe.com/xap/1.0/sType/Dimensions#"
NAMESPACES = {"rdf": RDF, "mwg-rs": MWG, "stArea": AREA, "stDim": DIMENSIONS}
EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="{RDF}">\n</rdf:RDF>\n</x:xmpmeta>'.encode()
MAX_ASPECT_RATIO_ERROR = 0.02
MIN_DUPLICATE_OVERLAP = 0.5
"""A face is already listed if a region and its box share this fraction of the smaller one's area."""


class RegionDocument:
    """An XMP packet, to which regions can be added. Nothing is ever removed from it or changed.

    Raises:
        ValueError: If `packet` is not XMP. The methods also raise it for regions that cannot be extended.
    """

    def __init__(self, packet: bytes = EMPTY_PACKET) -> None:
        try:
            self._document = minidom.parseString(packet)
        except (ExpatError, LookupError) as error:
            raise ValueError(f"the XMP data is not well-formed XML: {error}") from error
        rdf_elements = self._document.getElementsByTagNameNS(RDF, "RDF")
        if len(rdf_elements) != 1 or self._document.doctype:
            raise ValueError("the XMP data must have exactly one rdf:RDF element and no DOCTYPE")
        self._rdf = rdf_elements[0]

    @property
    def has_regions(self) -> bool:
        """Whether the packet has the `mwg-rs:Regions` property."""
        return _find_element(self._rdf, MWG, "Regions") is not None

    def copy_regions(self, other: RegionDocument) -> None:
        """Copy the `mwg-rs:Regions` property of `other`, if it has one, into this document, which has none."""
        if (regions := _find_element(other._rdf, MWG, "Regions")) is None:
            return
        copy = self._document.importNode(regions, deep=True)
        for name, uri in _get_namespace_declarations(regions).items():
            copy.setAttribute(name, uri)
        self._append_description().appendChild(copy)

    def add_faces(self, boxes: np.ndarray, width: int, height: int, name: str) -> int:
        """Add a region for each face that is not listed yet, and return their number.

        Args:
            boxes: (N, 4) left, top, right and bottom, in fractions of the stored image's size.
            width: Of the stored image, in pixels.
            height: Of the stored image, in pixels.
            name: The regions' name, or "" for none.
        """
        region_list = self._prepare_region_list(width, height)
        listed_boxes = list(_iter_face_boxes(region_list))
        new_boxes = [box for box in boxes if not any(_is_duplicate(box, listed) for listed in listed_boxes)]
        name_field = f"<mwg-rs:Name>{escape(name)}</mwg-rs:Name>" if name else ""
        for x, y, w, h in convert_boxes(np.reshape(new_boxes, (-1, 4)), "cxcywh"):
            area = f'stArea:x="{x:.6f}" stArea:y="{y:.6f}" stArea:w="{w:.6f}" stArea:h="{h:.6f}"'
            self._append_element(
                region_list,
                f'<rdf:li rdf:parseType="Resource">{name_field}<mwg-rs:Type>Face</mwg-rs:Type>'
                f'<mwg-rs:Area {area} stArea:unit="normalized"/></rdf:li>',
            )
        return len(new_boxes)

    def to_bytes(self) -> bytes:
        """Return the packet in UTF-8."""
        # A parser turns a literal carriage return into a newline, and minidom escapes it only in attributes.
        return self._document.toxml("utf-8").replace(b"\r", b"&#13;") + b"\n"

    def _prepare_region_list(self, width: int, height: int) -> minidom.Element:
        """Return the array element of the regions, after creating whichever parts of the property are missing."""
        regions = _find_element(self._rdf, MWG, "Regions")
        if regions is None:
            regions = self._append_element(self._append_description(), '<mwg-rs:Regions rdf:parseType="Resource"/>')
        # RDF has two notations for a structure's fields.
        fields = regions if regions.hasAttributeNS(RDF, "parseType") else _find_element(regions, RDF, "Description")
        if fields is None:
            raise ValueError("the existing mwg-rs:Regions is not a structure")
        if dimensions := _find_element(fields, MWG, "AppliedToDimensions"):
            _check_aspect_ratio(dimensions, width, height)
        else:
            size = f'stDim:w="{width}" stDim:h="{height}" stDim:unit="pixel"'
            self._append_element(fields, f"<mwg-rs:AppliedToDimensions {size}/>")
        region_list = _find_element(fields, MWG, "RegionList") or self._append_element(fields, "<mwg-rs:RegionList/>")
        return next(_iter_children(region_list), None) or self._append_element(region_list, "<rdf:Bag/>")

    def _append_description(self) -> minidom.Element:
        first_description = _find_element(self._rdf, RDF, "Description")
        description = self._append_element(self._rdf, '<rdf:Description rdf:about=""/>')
        if first_description:  # All descriptions of a packet must have the same subject.
            description.setAttributeNS(RDF, "rdf:about", first_description.getAttributeNS(RDF, "about"))
        return description

    def _append_element(self, parent: minidom.Element, xml: str) -> minidom.Element:
        """Append an element that uses the prefixes of `NAMESPACES`, and declare those that `parent` lacks."""
        declarations = {f"xmlns:{prefix}": uri for prefix, uri in NAMESPACES.items()}
        attributes = " ".join(f'{name}="{uri}"' for name, uri in declarations.items())
        wrapper = minidom.parseString(f"<wrapper {attributes}>{xml}</wrapper>").childNodes[0]
        element = self._document.importNode(next(_iter_children(wrapper)), deep=True)
        inherited_declarations = _get_namespace_declarations(parent)
        for name, uri in declarations.items():
            if inherited_declarations.get(name) != uri:
                element.setAttribute(name, uri)
        parent.appendChild(element)
        parent.appendChild(self._document.createTextNode("\n"))
        return element


def _iter_children(parent: minidom.Node) -> Iterator[minidom.Element]:
    return (node for node in parent.childNodes if isinstance(node, minidom.Element))


def _find_element(parent: minidom.Element, namespace: str, name: str) -> minidom.Element | None:
    return next(iter(parent.getElementsByTagNameNS(namespace, name)), None)


def _read_field(structure: minidom.Element, namespace: str, name: str) -> str:
    """Return the text of a field, which RDF stores as an attribute or as an element, or "" if it is missing."""
    for element in (structure, *structure.getElementsByTagName("*")):
        if element.hasAttributeNS(namespace, name):
            return element.getAttributeNS(namespace, name)
        if (element.namespaceURI, element.localName) == (namespace, name):
            return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text)).strip()
    return ""


def _get_namespace_declarations(element: minidom.Element) -> dict[str, str]:
    """Return the `xmlns:` attributes that are in scope at `element`."""
    parent = element.parentNode
    inherited = _get_namespace_declarations(parent) if isinstance(parent, minidom.Element) else {}
    return inherited | {name: uri for name, uri in element.attributes.items() if name.startswith("xmlns:")}


def _check_aspect_ratio(dimensions: minidom.Element, width: int, height: int) -> None:
    listed_width, listed_height = (float(_read_field(dimensions, DIMENSIONS, side) or 0) for side in "wh")
    if abs(listed_width * height - listed_height * width) > MAX_ASPECT_RATIO_ERROR * listed_width * height:
        raise ValueError(
            f"the existing regions refer to a {listed_width:g}x{listed_height:g} image, "
            f"but the stored image is {width}x{height}"
        )


def _iter_face_boxes(region_list: minidom.Element) -> Iterator[np.ndarray]:
    """Yield the normalized left, top, right and bottom of each face region."""
    for region in _iter_children(region_list):
        if _read_field(region, MWG, "Type") in ("Face", ""):
            center, size = np.reshape([float(_read_field(region, AREA, name) or 0) for name in "xywh"], (2, 2))
            yield np.hstack([center - size / 2, center + size / 2])


def _is_duplicate(box: np.ndarray, other_box: np.ndarray) -> bool:
    intersection_size = np.minimum(box[2:], other_box[2:]) - np.maximum(box[:2], other_box[:2])
    min_area = min(np.prod(box[2:] - box[:2]), np.prod(other_box[2:] - other_box[:2]))
    return bool(intersection_size.clip(0).prod() > MIN_DUPLICATE_OVERLAP * min_area)
