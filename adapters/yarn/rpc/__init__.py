"""YARN's three RPC protocols (client, master and container management) on one port, for Java clients and Spark.

A call passes through these modules in order:

- `listener` accepts the connection, and `connection` authenticates it (`digest_md5`) and reads its `frames`.
- `methods` lists every method with its handler. Start there.
- The handler takes an `RpcCall` and a protobuf request from `messages/`, and sends Clew's own requests. `masters` has
  the handlers of the master protocol, the only one that keeps state between calls.
- `large_replies` encodes the reply, or `java_exceptions` the error.

Three modules run outside the server: `relay` in an agent, and `discovery` and `site_files` in `clew yarn-config`.
"""
