#!/bin/sh
# Snakemake's cancel command must be a single program.
exec clew app kill --reason "Snakemake was stopped." "$@"
