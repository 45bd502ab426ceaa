#pragma once

// The whole C++ API.
#include "tensorkeep/bytes.hpp"
#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/dtype.hpp"
#include "tensorkeep/error.hpp"
#include "tensorkeep/header.hpp"
#include "tensorkeep/output.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/shape.hpp"
#include "tensorkeep/source.hpp"
#include "tensorkeep/tensor.hpp"
#include "tensorkeep/threads.hpp"
#include "tensorkeep/transfer.hpp"
#include "tensorkeep/transform.hpp"
#include "tensorkeep/version.hpp"
