"""The DMVE paper's runs, figures and claims, and the report on them."""
