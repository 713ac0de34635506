"""An executor plugin for Snakemake, on our public API alone."""
