def assert_problem(reply, status, code, *words):
    """The reply is whole problem JSON, and its detail or remedy holds each of the words."""
    body = reply.json()
    assert (reply.status_code, body.get("code")) == (status, code), reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert body["status"] == status
    assert body["title"] and body["detail"] and body["remedy"]
    for word in words:
        assert word in f"{body['detail']} {body['remedy']}", body
