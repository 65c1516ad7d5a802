"""Sphinx settings. `make docs` builds the manual into build/docs, with no network."""

import captum_suffnec

project = "captum_suffnec"
author = "the captum_suffnec contributors"
release = captum_suffnec.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3  # so that links to sections work here as they do on GitHub

autodoc_default_options = {
    "members": True,
    # None from these bases or above: UnifiedMask's methods are listed once, under it.
    "inherited-members": "Attribution,Module,UnifiedMask,tuple",
    # Captum declares these on every attribution, without a body.
    "exclude-members": "attribute_future,compute_convergence_delta",
}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True

html_show_copyright = False
html_theme_options = {"page_width": "1150px", "sidebar_width": "260px"}
