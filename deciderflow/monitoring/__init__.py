"""Audits, drift and the status: whether the certificate holds on real traffic."""
