"""System identification: clicks, spectra and sweeps."""
