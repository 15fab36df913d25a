"""Finding and naming objects among the cells of an open-vocabulary detector."""
