# The image of every service in compose.yaml. See docs/docker.md.

# Any Debian image that has Python 3.15 and pip.
ARG BASE_IMAGE=python:3.15-slim
FROM ${BASE_IMAGE}

# A slim image lacks the directory in which the JDK's package links its manual pages.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends default-jdk-headless libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /usr/src/minimr
COPY pyproject.toml README.md ./
COPY minimr minimr
COPY master master
COPY worker worker
COPY client client
COPY examples examples
RUN python -m pip install --no-cache-dir --root-user-action=ignore ".[java]"

ENV JAVA_HOME=/usr/lib/jvm/default-java
ENV HADOOP_HOME=/opt/hadoop
ENV PATH=${HADOOP_HOME}/bin:${PATH}
RUN minimr hadoop-home ${HADOOP_HOME}

# A new volume takes its owner from the directory that it is mounted on.
RUN useradd --create-home --uid 1000 minimr \
    && install --directory --owner=minimr --group=minimr --mode=700 \
        /var/lib/minimr /var/lib/minimr-key /home/minimr/.cache
COPY --chown=minimr:minimr docker/cluster.yaml /etc/xdg/minimr/cluster.yaml

USER minimr
WORKDIR /home/minimr
CMD ["minimr", "--help"]
