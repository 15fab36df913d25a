"""The 20 image corruptions of VG-C and GQA-C (Hendrycks and Dietterich, 2019; Zhang et al., 2024)."""

from perturb.corruptions.corruption import GROUPS, MIXED, NAMES, SEVERITIES, Corruption

__all__ = ["GROUPS", "MIXED", "NAMES", "SEVERITIES", "Corruption"]
