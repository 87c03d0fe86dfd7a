"""Works out from a view's SQL and the catalog which changes bear on which of its keys."""
