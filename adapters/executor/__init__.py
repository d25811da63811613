"""`clew.Executor`: runs Python functions as jobs. Start with `executor`.

`packing` puts calls in a zip file that Python can run, with `runner` as its main module. `watcher` completes each
future when its task ends.
"""
