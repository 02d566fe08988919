version: v2
modules:
  - path: .
    includes: [proto]
lint:
  use: [STANDARD]
  except:
    # Package tilesmith.v1 lives in proto/.
    - PACKAGE_DIRECTORY_MATCH
    # Enum values are what users read and write in JSON: "BF16", "MEASURED".
    - ENUM_VALUE_PREFIX
  ignore_only:
    # A GEMM's options have a real default: NO_ADDEND, NO_ACTIVATION, NO_SCALING.
    ENUM_ZERO_VALUE_SUFFIX: [proto/problem.proto]
