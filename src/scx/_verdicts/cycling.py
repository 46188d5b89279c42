"""Whether the cell cycle is what sets a cluster apart."""

from __future__ import annotations

import numpy as np

from .._expression.specificity import top_genes
from .profiles import Profiles

# The S and G2/M genes of Tirosh et al. (2016), with the later symbols of three of them.
_TIROSH = """
    ANLN ANP32E ATAD2 AURKA AURKB BIRC5 BLM BRIP1 BUB1 CASP8AP2 CBX5 CCNB2 CCNE2 CDC20 CDC25C CDC45
    CDC6 CDCA2 CDCA3 CDCA7 CDCA8 CDK1 CENPA CENPE CENPF CENPU CHAF1B CKAP2 CKAP2L CKAP5 CKS1B CKS2
    CLSPN CTCF DLGAP5 DSCC1 DTL E2F8 ECT2 EXO1 FAM64A FEN1 G2E3 GAS2L3 GINS2 GMNN GTSE1 HELLS HJURP
    HMGB2 HMMR HN1 JPT1 KIF11 KIF20B KIF23 KIF2C LBR MCM2 MCM4 MCM5 MCM6 MKI67 MLF1IP MSH2 NASP
    NCAPD2 NDC80 NEK2 NUF2 NUSAP1 PCNA PIMREG POLA1 POLD3 PRIM1 PSRC1 RAD51 RAD51AP1 RANGAP1 RFC2
    RPA2 RRM1 RRM2 SLBP SMC4 TACC3 TIPIN TMPO TOP2A TPX2 TTK TUBB4B TYMS UBE2C UBR7 UHRF1 UNG USP1
    WDR76
"""
# Others of replication and mitosis, which often lead a dividing cluster's markers.
_OTHERS = """
    2810417H13RIK ASF1B ASPM CCNA2 CCNB1 CDKN3 CDT1 CENPK CENPM CENPW DHFR DUT H2AFX H2AFZ H2AX
    H2AZ1 H4C3 HIST1H1B HIST1H2AP HIST1H4C KIAA0101 KIFC1 KPNA2 MAD2L1 MCM3 MCM7 NCAPG PBK PCLAF
    PLK1 PRC1 PTTG1 SMC2 SPC24 SPC25 STMN1 TK1 TUBA1B TUBB TUBB5 UBE2S UBE2T ZWINT
"""
CYCLE_GENES = sorted((_TIROSH + _OTHERS).split())
LEADING_GENES = 20
# Of the leading genes. No list holds every gene of the cycle, so this is short of a half.
_CYCLE_SHARE = 0.4
# In normalised counts, so that a few stray ones against none are no large ratio.
_BACKGROUND = 0.2


def find_cycling(
    profiles: Profiles, is_cycle: np.ndarray, neighbors: list[np.ndarray]
) -> dict[int, tuple[int, np.ndarray]]:
    """Each such cluster's resting counterpart, and the cycle's genes that lead against that.

    ``neighbors`` lists each cluster's, the nearest first. ``is_cycle`` is over all genes.
    """
    if not (means := profiles.means[:, is_cycle[profiles.genes]]).size:
        return {}
    levels = (means / (means.max(axis=0) + 1e-9)).mean(axis=1)
    found: dict[int, tuple[int, np.ndarray]] = {}
    for cluster, others in enumerate(neighbors):
        # Against its few oldest cells, any growing lineage would seem set apart by the cycle.
        others = others[profiles.are_comparable(cluster)[others]]
        # The nearest may be cycling too.
        resting = others[2 * levels[others] < levels[cluster]]
        for other in dict.fromkeys(np.r_[others[:1], resting[:1]].tolist()):
            leading = _leading_genes(profiles, cluster, other)
            if is_cycle[leading].sum() >= _CYCLE_SHARE * LEADING_GENES:
                found.setdefault(cluster, (other, leading[is_cycle[leading]]))
    return found


def _leading_genes(profiles: Profiles, cluster: int, other: int) -> np.ndarray:
    """By fold change, after a standard error is taken off, as the clusters can be small."""
    errors = np.sqrt(profiles.errors[cluster] ** 2 + profiles.errors[other] ** 2)
    scores = (profiles.means[cluster] - errors + _BACKGROUND) / (
        profiles.means[other] + _BACKGROUND
    ) - 1
    return profiles.genes[top_genes(scores[None], LEADING_GENES, np.ones(len(scores), bool))[0]]
