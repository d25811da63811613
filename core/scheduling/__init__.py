"""The scheduler: which waiting ask gets a container next, on which node, and why the others wait.

An *ask* is an application's request for some containers of one size, like YARN's ResourceRequest. The scheduler runs
when the state changes, not on heartbeats. One pass (`scheduler.py`) repeats three steps until nothing more can be
granted:

1. Take the next ask in fair order (`pending.py`, `order.py`). Asks with the same constraints form a class, and only the
   first of each class is ever tested.
2. Test it (`candidate.py`). It needs a node that passes every filter (`node_filters.py`) and has the resources free
   (`node_index.py`), and it must be within every limit (`ask_limits.py`).
3. Grant it, or *park* its class: set it aside until a signal says that what blocked it has changed (`obstacles.py`).

A small ask that fits would always overtake a large one that does not. To prevent that, the large one takes a *hold*,
which YARN calls a container reservation: resources are kept for it as they come free (`starvation.py`). Other work may
use them only if that cannot delay the holder (`backfill.py`). A few times a second, the scheduler also preempts
containers for reservations and for queues below their share (`preemption.py`, `preemption_victims.py`).

`why.py` runs the same tests as step 2, so an explanation cannot disagree with the scheduler. Each failed test is an
`Obstacle`, which explains itself as a `Reason`: either a limit, or the lack of a node (`node_obstacles.py`).
`reasons.py`, `shortage.py` and `excluded_nodes.py` only write those explanations, and decide nothing.

To add a constraint, write one class: a `NodeFilter` if it rules out nodes, or an `AskLimit` if it makes an ask wait
however much is free. The class holds the test, the key, what wakes the ask, and the explanation.
docs/architecture.md has an example of each.
"""
