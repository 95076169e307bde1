# Any base with Python 3.11 or newer, its venv module and libstdc++ (for NumPy) will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY requirements/image.txt .
RUN python3 -m venv /opt/operator && /opt/operator/bin/pip install --no-cache-dir -r image.txt
COPY pyproject.toml README.md LICENSE ./
COPY deploy deploy
COPY operator operator
RUN /opt/operator/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE}
COPY --from=build /opt/operator /opt/operator
ENV PATH=/opt/operator/bin:$PATH
USER 65532:65532
ENTRYPOINT ["priority-operator"]
CMD ["run"]
