"""Commands that measure runs against each other: robustness, experiments and fidelity."""
