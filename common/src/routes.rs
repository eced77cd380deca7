//! Routes that describe themselves. Each is declared once, and from that come both the router and the OpenAPI document.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, on};
use serde_json::{Map, Value, json};

use crate::http::MAX_BODY_BYTES;

/// The shape of a parameter or of a reply.
#[derive(Clone, Copy)]
pub enum Shape {
    Object,
    List,
    Text,
    Integer,
    Number,
    Flag,
    /// Any JSON.
    Any,
    /// A body that is not JSON, or none.
    Plain,
}

impl Shape {
    pub fn schema(self) -> Value {
        match self {
            Shape::Object => json!({"type": "object"}),
            Shape::List => json!({"type": "array", "items": {}}),
            Shape::Text | Shape::Plain => json!({"type": "string"}),
            Shape::Integer => json!({"type": "integer", "minimum": 0}),
            Shape::Number => json!({"type": "number", "minimum": 0}),
            Shape::Flag => json!({"type": "boolean"}),
            Shape::Any => json!({}),
        }
    }
}

/// Each call of a method adds a route under the last [`Routes::under`], and the calls that follow it add to that route.
pub struct Routes<S = ()> {
    router: Router<S>,
    prefix: String,
    tag: &'static str,
    operations: Operations,
}

/// The path, the method and OpenAPI's description of each route.
pub type Operations = Vec<(String, &'static str, Value)>;

macro_rules! methods {
    ($($method:ident $filter:ident),*) => {
        $(pub fn $method<T: 'static>(self, path: &str, call: impl Handler<T, S>, reply: Shape, summary: &str) -> Self {
            self.add((stringify!($method), MethodFilter::$filter), path, call, reply, summary)
        })*
    };
}

impl<S> Default for Routes<S>
where
    S: Clone + Send + Sync + 'static,
{
    fn default() -> Self {
        Routes { router: Router::new(), prefix: String::new(), tag: "", operations: Vec::new() }
    }
}

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub fn under(self, prefix: &str, tag: &'static str) -> Self {
        Routes { prefix: prefix.to_owned(), tag, ..self }
    }

    methods!(get GET, post POST, delete DELETE);

    fn add<T: 'static>(
        mut self,
        (method, filter): (&'static str, MethodFilter),
        path: &str,
        handler: impl Handler<T, S>,
        reply: Shape,
        summary: &str,
    ) -> Self {
        let path = format!("{}{path}", self.prefix);
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| {
            let shape = if matches!(name, "group" | "sequence") { Shape::Integer } else { Shape::Text };
            json!({"name": name, "in": "path", "required": true, "schema": shape.schema()})
        };
        let kind = if matches!(reply, Shape::Plain) { "text/plain" } else { "application/json" };
        let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let operation = json!({
            "operationId": words.fold(method.to_owned(), |id, word| format!("{id}_{word}")),
            "summary": summary,
            "tags": [self.tag],
            "parameters": names.map(parameter).collect::<Value>(),
            "responses": {
                "2XX": {"description": "Done", "content": {kind: {"schema": reply.schema()}}},
                "307": {"$ref": "#/components/responses/standby"},
                "4XX": {"$ref": "#/components/responses/refused"},
                "503": {"$ref": "#/components/responses/retry"},
                "504": {"$ref": "#/components/responses/retry"},
            },
        });
        self.router = self.router.route(&path, on(filter, handler));
        self.operations.push((path, method, operation));
        self
    }

    pub fn query(self, name: &str, shape: Shape, description: &str) -> Self {
        self.parameter(json!({"name": name, "in": "query", "description": description, "schema": shape.schema()}))
    }

    pub fn required(self, name: &str, shape: Shape) -> Self {
        self.parameter(json!({"name": name, "in": "query", "required": true, "schema": shape.schema()}))
    }

    pub fn paged(self) -> Self {
        self.query("limit", Shape::Integer, "The most entries").query(
            "after",
            Shape::Text,
            "The id of the last entry seen",
        )
    }

    fn parameter(mut self, parameter: Value) -> Self {
        let list = self.operations.last_mut().and_then(|(.., operation)| operation["parameters"].as_array_mut());
        list.expect("a route comes before its parameters").push(parameter);
        self
    }

    pub fn body(mut self, schema: Value) -> Self {
        let (.., operation) = self.operations.last_mut().expect("a route comes before its body");
        operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": schema}}});
        self
    }

    pub fn finish(self) -> (Router<S>, Operations) {
        (self.router, self.operations)
    }
}

/// The schema of an object with these keys, of which the first `required` must be there.
pub fn object(keys: &[(&str, Value)], required: usize) -> Value {
    let properties: Map<_, _> = keys.iter().map(|(key, schema)| ((*key).to_owned(), schema.clone())).collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": keys[..required].iter().map(|(key, _)| *key).collect::<Value>(),
    })
}

pub fn list_of(shape: Shape) -> Value {
    json!({"type": "array", "items": shape.schema()})
}

pub fn document(operations: Operations) -> Value {
    let mut paths = json!({});
    operations.into_iter().for_each(|(path, method, operation)| paths[path][method] = operation);
    let error = json!({"application/json": {"schema": object(&[("error", Shape::Any.schema())], 0)}});
    let description =
        format!("An error's text names its cause and the remedy. A body has at most {} MiB.", MAX_BODY_BYTES >> 20);
    json!({
        "openapi": "3.0.3",
        "info": {"title": "millrace", "version": env!("CARGO_PKG_VERSION"), "description": description},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                "standby": {"description": "This supervisor stands by, and names the active one"},
                "refused": {"description": "The call is wrong, or is not allowed", "content": error},
                "retry": {"description": "A service is away, or the time is up. Try again", "content": error},
            },
        },
    })
}
