"""An iterative job whose results have the sizes that its properties give."""

import pickle

from clew.iterative import MasterComputable, WorkerComputable

_OVERHEAD = len(pickle.dumps(bytes(2**20), pickle.HIGHEST_PROTOCOL)) - 2**20


class Worker(WorkerComputable):
    def compute(self, context):
        size = context.props.get("worker")
        return bytes(int(size) - _OVERHEAD) if size else len(context.last_master_result or b"")


class Master(MasterComputable):
    def compute(self, context):
        if size := context.props.get("master"):
            return bytes(int(size) - _OVERHEAD)
        return [len(each) + _OVERHEAD for each in context.worker_results]
