//! OpenTelemetry spans, with the `telemetry` feature. They hold masked names and counts, and no content.

#[cfg(feature = "telemetry")]
pub use inner::Exporter;
pub(crate) use inner::Span;

impl Span {
    /// Covers a call's or a text's way from its verdict to its commit, any wait for a person included.
    pub(crate) fn of_decision(call: &str, tool: &str, hook: impl std::fmt::Display) -> Self {
        let span = Self::start("decide", "");
        span.set([
            ("docket.call", call.into()),
            ("gen_ai.tool.name", tool.into()),
            ("docket.hook", hook.to_string().into()),
        ]);
        span
    }
}

#[cfg(feature = "telemetry")]
mod inner {
    use opentelemetry::trace::{FutureExt, SpanKind, Status, TraceContextExt, Tracer};
    use opentelemetry::{Context, KeyValue, global};
    use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
    use opentelemetry_sdk::Resource;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use serde_json::Value;

    use crate::base::error::{Error, Result};

    /// Sends spans over OTLP until it is dropped. An app with a global tracer of its own needs none.
    pub struct Exporter(SdkTracerProvider);

    impl Exporter {
        /// From the usual `OTEL_` variables; `None` unless they name an endpoint. Call it outside any async runtime.
        pub fn from_env() -> Result<Option<Self>> {
            let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
            let otlp = |name| {
                ["TRACES_", ""]
                    .iter()
                    .find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")))
            };
            let is_set = |name, to: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(to));
            if otlp("ENDPOINT").is_none()
                || is_set("OTEL_SDK_DISABLED", "true")
                || is_set("OTEL_TRACES_EXPORTER", "none")
            {
                return Ok(None);
            }
            let off = |why: &dyn std::fmt::Display| Error::Setup(format!("no spans are sent: {why}"));
            let protocol = match otlp("PROTOCOL").as_deref() {
                None | Some("http/protobuf") => Protocol::HttpBinary,
                Some("http/json") => Protocol::HttpJson,
                Some(_) => return Err(off(&"set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or http/json")),
            };
            let exporter = SpanExporter::builder()
                .with_http()
                .with_protocol(protocol)
                .build()
                .map_err(|error| off(&error))?;
            let resource = Resource::builder()
                .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or("docket".into()));
            let provider = SdkTracerProvider::builder()
                .with_resource(resource.build())
                .with_batch_exporter(exporter)
                .build();
            global::set_tracer_provider(provider.clone());
            Ok(Some(Self(provider)))
        }
    }

    impl Drop for Exporter {
        fn drop(&mut self) {
            // A collector that is down must not keep a hook past its host's time limit.
            let _ = self.0.shutdown_with_timeout(std::time::Duration::from_secs(1));
        }
    }

    pub(crate) struct Span(Context);

    impl Span {
        pub(crate) fn start(operation: &'static str, subject: &str) -> Self {
            let tracer = global::tracer("docket");
            let span = tracer
                .span_builder(format!("{operation} {subject}").trim_end().to_owned())
                .with_kind(if operation == "chat" { SpanKind::Client } else { SpanKind::Internal })
                .with_attributes([KeyValue::new("gen_ai.operation.name", operation)]);
            Self(Context::current_with_span(span.start(&tracer)))
        }

        /// A null is left out.
        pub(crate) fn set(&self, attributes: impl IntoIterator<Item = (&'static str, Value)>) {
            self.0.span().set_attributes(attributes.into_iter().filter_map(|(name, value)| match value {
                Value::String(text) => Some(KeyValue::new(name, text)),
                other => Some(KeyValue::new(name, other.as_i64()?)),
            }));
        }

        /// Spans that `work` starts become this one's children.
        pub(crate) fn around<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = T> {
            work.with_context(self.0.clone())
        }

        pub(crate) fn end(self, error: Option<Value>) {
            if let Some(kind) = error {
                self.set([("error.type", kind)]);
                self.0.span().set_status(Status::error(""));
            }
            self.0.span().end();
        }
    }
}

#[cfg(not(feature = "telemetry"))]
mod inner {
    use serde_json::Value;

    pub(crate) struct Span;

    impl Span {
        pub(crate) fn start(_: &'static str, _: &str) -> Self {
            Self
        }

        pub(crate) fn set(&self, _: impl IntoIterator<Item = (&'static str, Value)>) {}

        pub(crate) fn around<F: Future>(&self, work: F) -> F {
            work
        }

        pub(crate) fn end(self, _: Option<Value>) {}
    }
}
