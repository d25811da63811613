"""Lets tools that were written for Hadoop YARN use Clew, through YARN's REST API or its RPC protocols.

`rest/` and `rpc/` each decode one wire format and encode its replies. Neither imports the other. What a request means
is decided once, in the modules beside this one, so that the two protocols cannot disagree:

- `submission` builds Clew's submission from YARN's, with `launch_script`, `local_resources` and `credentials`.
- `listing`, `application_fields`, `application_updates` and `lifetimes` read and change applications.
- `reservations`, `delegation_tokens`, `queues`, `queue_loads`, `labels`, `resources` and `container_logs` translate
  those concepts.

They all end in the same commands and queries as Clew's own API, so no scheduling or access rule lives here. Start with
`submission`, and then `rest/routes` or `rpc/methods`, which list every call.

`shuffle` runs in an agent, and serves MapReduce's map output.

The `clew` command imports `credentials` and `rpc/site_files` when it starts, so keep imports out of the `__init__`s.
"""
