"""The Sphinx configuration. The source directory is the repository root, so that relative links work as on GitHub."""

import edgeface

project = "edgeface"
release = edgeface.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*", "models", "models/README.md"]

myst_heading_anchors = 3
# Docstrings mark code with single backticks, as Markdown does.
default_role = "literal"
autodoc_member_order = "bysource"
maximum_signature_line_length = 100
smartquotes = False  # docstrings quote string literals

html_theme = "furo"
html_title = f"edgeface {release}"
html_show_copyright = False
html_extra_path = ["site_root"]  # its index.html redirects to the page of `root_doc`
