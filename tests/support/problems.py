def assert_problem(reply, status, code, *words):
    """Checks that the reply is complete problem JSON, and that its detail or remedy has each of the words."""
    body = reply.json()
    assert (reply.status_code, body.get("code")) == (status, code), reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert body["status"] == status
    assert body["title"] and body["detail"] and body["remedy"]
    for word in words:
        assert word in f"{body['detail']} {body['remedy']}", body
