import os
from importlib import metadata
from pathlib import Path

project = "scx"
release = metadata.version("scanpy-scx")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "jupyter_execute"]
html_theme = "furo"
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_rtype = False
myst_heading_anchors = 2
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"

# The build downloads nothing. The tutorials run on the labelled datasets, where those are present.
# The page of plots always runs, on data that comes with scanpy.
_docs = Path(__file__).resolve().parent
_data = Path(os.environ.setdefault("SCX_TUTORIAL_DATA", str(_docs.parents[1] / "shared" / "data")))
nb_execution_mode = "force" if _data.is_dir() else "off"
if _data.is_dir():
    os.environ["PYTHONSTARTUP"] = str(_docs / "stand_ins.py")
else:
    # A notebook names its language only once it has run.
    suppress_warnings = ["myst-nb.lexer"]
    print(
        f"The tutorials are not run, as {_data} is absent. Set SCX_TUTORIAL_DATA to the datasets."
    )
