# A server for a saved model, without torch. docs/deploying.md says how to build and run it.
# .ci/runtime runs the RUN, CMD and HEALTHCHECK lines in a clean environment, so each stays on one line.
FROM python:3.11-slim AS build
RUN python -m venv /opt/czsl
ENV PATH=/opt/czsl/bin:$PATH
WORKDIR /source
COPY pyproject.toml ./
RUN pip install --no-cache-dir 'pip>=25.1' && pip install --no-cache-dir --group runtime
COPY . ./
RUN pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
COPY --from=build /opt/czsl /opt/czsl
ENV PATH=/opt/czsl/bin:$PATH
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=5); c.request('GET', '/health'); assert c.getresponse().status == 200"]
CMD ["czsl-stage", "serve", "--from", "/model", "--host", "0.0.0.0", "--port", "8000"]
