"""A mock of S3 on loopback, which counts requests and can refuse them."""

import logging
import threading
from contextlib import contextmanager

import pytest


class Bucket:
    def __init__(self, app):
        self.app, self.requests, self.refused, self.port = app, [], (), None

    def __call__(self, environ, start_response):
        self.requests.append(environ["REQUEST_METHOD"])
        if environ["REQUEST_METHOD"] not in self.refused:
            return self.app(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/xml")])
        return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]

    def uri(self, key):
        settings = f"endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"
        return f"s3://bucket/{key}?{settings}"

    def put(self, key, data):
        self.client.put_object(Bucket="bucket", Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket="bucket", Key=key)["Body"].read()

    def keys(self, prefix):
        found = self.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        return [each["Key"] for each in found if not each["Key"].endswith("/")]


@contextmanager
def mock_bucket():
    import boto3
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    bucket = Bucket(create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    bucket.port = server.server_port
    endpoint = f"http://127.0.0.1:{bucket.port}"
    bucket.env = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in bucket.env.items():
                patch.setenv(name, value)
            bucket.client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
            bucket.client.create_bucket(Bucket="bucket")
            yield bucket
    finally:
        server.shutdown()
