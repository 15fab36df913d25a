"""Training the judge: which claims it learns from, the false ones that can be derived, and the fitting."""
