//! The OpenAPI document agrees with the router, and with what the server really sends.

use std::collections::BTreeSet;

use docket_tests::{Scratch, reply, repository};
use reqwest::Method;
use serde_json::{Value, json};

use super::pay;

/// The document has a path for each verb, where the router has one for all.
fn as_routed(path: &str) -> &str {
    if path.starts_with("/board/") { "/board/{verb}" } else { path }
}

#[test]
fn every_route_and_method_of_the_router_is_described() {
    let scratch = Scratch::default();
    let service = scratch.serve(&[]);
    let (_, document) = service.get("/openapi.json", &service.token);
    let paths = document["paths"].as_object().unwrap();

    // A router cannot list its routes, so they are read from its source.
    let source = ["api/router.rs", "channel/server/mod.rs"]
        .map(|file| std::fs::read_to_string(repository().join("docket-runtime/src").join(file)).unwrap())
        .concat();
    let routed: BTreeSet<_> =
        source.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap()).collect();
    assert_eq!(routed, paths.keys().map(|path| as_routed(path)).collect());

    // Only an agent's token gets as far as the gate's routes.
    let agent = scratch.token("bot", "agent");
    for (path, operations) in paths {
        let response = service.request(Method::PATCH, path, &agent).send().unwrap();
        let allowed = response.headers()["allow"].to_str().unwrap().to_lowercase();
        let allowed: BTreeSet<_> = allowed.split(',').filter(|method| *method != "head").collect();
        assert_eq!(allowed, operations.as_object().unwrap().keys().map(String::as_str).collect(), "{path}");
    }
}

#[test]
fn real_requests_and_responses_fit_their_schemas() {
    let scratch = Scratch::default();
    let (service, agent) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let (person, document) = (&service.token, service.get("/openapi.json", &service.token).1);
    let assert_fits = |described: &Value, body: &Value| {
        let mut schema = described["content"]["application/json"]["schema"].clone();
        assert!(schema.is_object(), "no schema for {body}");
        schema["components"] = document["components"].clone();
        let faults: Vec<_> = jsonschema::validator_for(&schema)
            .unwrap()
            .iter_errors(body)
            .map(|fault| fault.to_string())
            .collect();
        assert!(faults.is_empty(), "{faults:?} in {body}");
    };
    // `id` takes the place of the path's parameter.
    let send = |route: &str, id: &Value, token: &str, body: Value, expected: u16| {
        let (method, path) = route.split_once(' ').unwrap();
        let operation = &document["paths"][path][method.to_lowercase()];
        let segments = path
            .split('/')
            .map(|segment| if segment.starts_with('{') { id.as_str().unwrap() } else { segment });
        let mut request =
            service.request(method.parse().unwrap(), &segments.collect::<Vec<_>>().join("/"), token);
        if !body.is_null() {
            assert_fits(&operation["requestBody"], &body);
            request = request.json(&body);
        }
        let (status, answer) = reply(request);
        assert_eq!(status, expected, "{route}: {answer}");
        let problem = &document["components"]["responses"]["Problem"];
        assert_fits(operation["responses"].get(status.to_string()).unwrap_or(problem), &answer);
        answer
    };
    let none = &Value::Null;

    let token = &send("POST /calls", none, &agent, pay("park", 5), 403)["token"];
    send("GET /approvals", none, person, Value::Null, 200);
    send("POST /approvals/{token}", token, person, json!({"action": "grant"}), 200);
    send("POST /approvals/{token}", token, person, json!({"action": "deny", "reason": "late"}), 409);
    send("GET /approvals/{token}", token, person, Value::Null, 200);
    send("GET /approvals/{token}", token, &agent, Value::Null, 200);
    let call = &send("POST /calls", none, &agent, pay("park", 5), 200)["call"];
    send("POST /calls/{call}/outcome", call, &agent, json!({"result": "paid"}), 200);
    send("DELETE /approvals/{token}", token, &agent, Value::Null, 200);
    send(
        "POST /texts",
        none,
        &agent,
        json!({"hook": "pre_input", "text": "hi", "context": {"user": 7}}),
        200,
    );
    send("POST /calls", none, person, pay("park", 5), 403);

    let task = &send("POST /board/add", none, person, json!({"title": "Mend it"}), 200)["task"]["id"];
    let lease = &send("POST /board/claim", none, person, json!({"role": "implementer"}), 200)["lease"];
    send(
        "POST /board/spend",
        none,
        person,
        json!({"task": task, "lease": lease, "usage": {"input": 5}}),
        200,
    );
    send("POST /board/heartbeat", none, person, json!({"task": task, "lease": "lease-0"}), 409);
    send("GET /fleet", none, person, Value::Null, 200);
    send("POST /board/release", none, person, json!({"task": task, "lease": lease}), 200);
    assert_ne!(send("GET /tasks/{id}", task, person, Value::Null, 200)["timeline"], json!([]));

    send("POST /board/block", none, person, json!({"task": task, "reason": "wait"}), 200);
    send("GET /signals/{id}", &json!("sig-0"), person, Value::Null, 404);
    for path in ["/tasks", "/fleet", "/signals", "/digest", "/audit", "/audit/verify", "/session", "/health"]
    {
        send(&format!("GET {path}"), none, person, Value::Null, 200);
    }
    send("GET /fleet", none, "wrong", Value::Null, 401);
    send("DELETE /session", none, &scratch.token("ana", "approver"), Value::Null, 200);
}
