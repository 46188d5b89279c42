from importlib import metadata

project = "scx"
release = metadata.version("scanpy-scx")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "jupyter_execute"]
html_theme = "furo"
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_rtype = False
myst_heading_anchors = 2
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
