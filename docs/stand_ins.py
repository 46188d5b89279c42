"""Run before each tutorial: work in a scratch folder that already holds what readers download."""


def enter_scratch_folder():
    import atexit
    import os
    import shutil
    import tempfile
    from pathlib import Path

    import anndata

    data = Path(os.environ["SCX_TUTORIAL_DATA"])
    os.chdir(scratch := tempfile.mkdtemp())
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    Path("data").mkdir()

    def stand_in(name, path, keep=lambda obs: obs[[]]):
        """With only the columns that the readers' file has, so that no tutorial leans on others."""
        adata = anndata.read_h5ad(data / f"{name}.h5ad")
        anndata.AnnData(adata.X, keep(adata.obs), adata.var).write_h5ad(path)

    stand_in("pbmc3k", "data/pbmc3k_raw.h5ad")
    stand_in("xenium_pancreas", "pancreas.h5ad")
    stand_in(
        "kang_ifnb_2800",
        "data/kang_2018.h5ad",
        lambda obs: obs[["cell_type"]].assign(label=obs["batch"].str.lower()),
    )


enter_scratch_folder()
