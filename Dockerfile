# Any base will do that has the Python of .python-version, its venv module and libstdc++ (for NumPy).
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
WORKDIR /src
COPY .python-version requirements/image.txt ./
RUN "python$(cat .python-version)" -m venv /opt/operator && /opt/operator/bin/pip install --no-cache-dir -r image.txt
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
