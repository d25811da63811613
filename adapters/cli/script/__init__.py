"""`clew run --script`: ships a script, and reads its `#SBATCH` lines by the rules of Slurm's `sbatch`.

Start with `submission.py`. `directives.py` finds the options in the script, `values.py` parses their values,
`allocation.py` turns those about size into one container, and `variables.py` sets the SLURM_ variables.
"""
