version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # Every way to start a command takes one ExecRequest, and every stream of output has one event type.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
  ignore:
    - proto/buf
    - proto/grpc
breaking:
  use:
    - FILE
  ignore:
    - proto/buf
    - proto/grpc
