FROM python:3.12-slim AS build
RUN python -m venv /opt/clew
COPY . /source
RUN /opt/clew/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/clew /opt/clew
# Servers run as clew. An agent runs as root, so that its jobs, which run as job, cannot read its token.
# A new volume takes the owner and the mode of the folder that it is mounted on.
RUN useradd --system --create-home clew \
    && useradd --create-home job \
    && install -d -o clew -m 700 /var/lib/clew /var/lib/clew-key \
    && install -d -m 700 /var/lib/clew-tokens \
    && install -d -m 755 /var/lib/clew-node
ENV PATH=/opt/clew/bin:$PATH CLEW_HOME=/var/lib/clew
USER clew
EXPOSE 8088
CMD ["clew", "--help"]
