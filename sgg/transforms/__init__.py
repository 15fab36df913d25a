"""Robo-SGG's NRM and LEE (Lv et al., 2025), for our models and for yours."""

from sgg.transforms.lee import LEE
from sgg.transforms.norms import MapNorm, normalise
from sgg.transforms.region_features import RegionFeatures

__all__ = ["LEE", "MapNorm", "RegionFeatures", "normalise"]
