"""The mathematics of CREDIT: the KSG estimator, the certificate and the search for σ."""
