"""The REST protocol: its routes, their schemas, server-sent events and the OpenAPI description."""
