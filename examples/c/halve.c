// Lists a model's tensors with their first values, and saves a copy in BF16.
//
//   cc halve.c -o halve $(pkg-config --cflags --libs tensorkeep)
//   ./halve model.safetensors half.safetensors

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorkeep/tensorkeep.h>

enum { max_rank = 8 };

static void check(tensorkeep_status status) {
  if (status == TENSORKEEP_OK) return;
  fprintf(stderr, "error: %s\n", tensorkeep_error_message());
  exit(1);
}

/// Reads one element from the disk, whatever the tensor's size.
static double first_value(const tensorkeep_tensor* tensor) {
  const uint64_t starts[max_rank] = {0};
  const uint64_t counts[max_rank] = {1, 1, 1, 1, 1, 1, 1, 1};
  tensorkeep_tensor* corner;
  tensorkeep_tensor* wide;
  double value;
  check(tensorkeep_tensor_slice(tensor, starts, counts, NULL, tensorkeep_tensor_rank(tensor),
                                &corner));
  check(tensorkeep_tensor_cast(corner, "F64", &wide));
  check(tensorkeep_tensor_read(wide, &value, sizeof value, NULL));
  tensorkeep_tensor_free(wide);
  tensorkeep_tensor_free(corner);
  return value;
}

static void describe(const char* name, const tensorkeep_tensor* tensor) {
  const char* dtype = tensorkeep_tensor_dtype(tensor);
  const size_t rank = tensorkeep_tensor_rank(tensor);
  printf("%s %s [", name, dtype);
  for (size_t d = 0; d < rank; ++d) {
    printf("%s%" PRIu64, d == 0 ? "" : ", ", tensorkeep_tensor_shape(tensor)[d]);
  }
  printf("]");
  const int is_float = !strcmp(dtype, "F32") || !strcmp(dtype, "F16") || !strcmp(dtype, "BF16");
  if (is_float && rank <= max_rank && tensorkeep_tensor_bytes(tensor) > 0) {
    printf(" %g", first_value(tensor));
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: halve MODEL OUTPUT\n");
    return 2;
  }
  tensorkeep_checkpoint* model;
  check(tensorkeep_open(argv[1], &model));

  for (size_t index = 0; index < tensorkeep_checkpoint_count(model); ++index) {
    tensorkeep_tensor* tensor;
    check(tensorkeep_checkpoint_at(model, index, &tensor));
    describe(tensorkeep_checkpoint_name(model, index, NULL), tensor);
    tensorkeep_tensor_free(tensor);
  }

  tensorkeep_checkpoint* half;
  check(tensorkeep_checkpoint_cast(model, "BF16", &half));
  check(tensorkeep_save(half, argv[2], NULL));

  tensorkeep_checkpoint_free(half);
  tensorkeep_checkpoint_free(model);
  return 0;
}
