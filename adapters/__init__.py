"""Everything that touches the outside world. These packages are internal: programs import from `clew`.

A command's path through them:
- `cli/` parses it, and `client/` sends it over HTTP. `api_contract/` defines the requests and routes for both ends.
- `http_server/` receives it. `yarn/`, `console/` and `producer/` are the other ways in.
- `server/` decides it with the core, `avro/` encodes its events, and `log/` stores them in Kafka or SQLite.
- `agent/` runs the resulting containers on a node.
- `history/` replays the log to answer queries about the past.

`bootstrap/` assembles these into a running server, agent or local cluster. Adapters import the core, and each other in
one direction only, which import-linter enforces.
"""
