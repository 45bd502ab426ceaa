// The C API, for C99 and later. Its ABI is stable: functions and codes are only ever added.
//
// - A function that can fail returns a status, and sets its results to NULL or 0 if it does.
// - Each handle is freed by its own `_free`, in any order. Freeing NULL does nothing.
// - Threads may share a handle while none of them changes or frees it.
// - Text is UTF-8 and ends with NUL. Text from a file may also hold NUL, so a function that returns
//   it writes its size in bytes to `size`, unless that is NULL.
// - A dtype is its name in a header, such as "F32" or "BF16".
// - Tensor data is row-major and little-endian.
#ifndef TENSORKEEP_TENSORKEEP_H
#define TENSORKEEP_TENSORKEEP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Errors -----------------------------------------------------------------------------------------

/// One of the codes below. Later versions may add codes, each of which is a failure.
typedef int32_t tensorkeep_status;
enum {
  TENSORKEEP_OK = 0,
  TENSORKEEP_INVALID_ARGUMENT = 1,
  TENSORKEEP_NOT_FOUND = 2,
  TENSORKEEP_CORRUPT = 3,
  TENSORKEEP_UNSUPPORTED = 4,
  TENSORKEEP_LIMIT_EXCEEDED = 5,
  TENSORKEEP_UNSAFE_CONTENT = 6,
  TENSORKEEP_IO = 7,
  TENSORKEEP_UNAVAILABLE = 8,
  TENSORKEEP_CANCELLED = 9,
  TENSORKEEP_OUT_OF_MEMORY = 10,
  /// A bug in the library, or an exception from a callback.
  TENSORKEEP_INTERNAL = 11
};

/// The file, tensor and cause of this thread's latest failure, valid until its next. Never NULL,
/// and safe to print on a terminal.
const char* tensorkeep_error_message(void);
/// The `errno` behind that failure, or 0.
int tensorkeep_error_errno(void);

// Settings ---------------------------------------------------------------------------------------

/// The version of the library that is running, such as "0.1.0".
const char* tensorkeep_version(void);
/// How many threads compute at once.
uint32_t tensorkeep_num_threads(void);
/// Caps the threads of every later call. 0 restores the default.
void tensorkeep_set_num_threads(uint32_t count);
/// The limits of docs/limits.md, by their names. Setting 0 restores what the process started with.
tensorkeep_status tensorkeep_get_limit(const char* name, uint64_t* result);
tensorkeep_status tensorkeep_set_limit(const char* name, uint64_t value);

/// How to read or write. NULL stands for the defaults wherever a call takes options.
typedef struct tensorkeep_options tensorkeep_options;
/// Called now and then on the calling thread, with bytes. Any result but 0 cancels the call.
typedef int (*tensorkeep_progress)(void* context, uint64_t done, uint64_t total);

tensorkeep_status tensorkeep_options_new(tensorkeep_options** result);
void tensorkeep_options_free(tensorkeep_options* options);
/// The most threads to use. The default, 0, leaves it to the library.
void tensorkeep_options_set_threads(tensorkeep_options* options, uint32_t count);
/// Whether a saved file is on the device when the call returns. The default is 1.
void tensorkeep_options_set_durable(tensorkeep_options* options, int durable);
/// Whether a saved file gets checksums. The default is 0, which leaves it to the metadata.
void tensorkeep_options_set_checksum(tensorkeep_options* options, int checksum);
/// Whether an opened file must have checksums, which every read then checks. The default is 0.
void tensorkeep_options_set_verify(tensorkeep_options* options, int verify);
/// Whether opening gives float weights in the place of quantized ones. The default is 0.
void tensorkeep_options_set_dequantize(tensorkeep_options* options, int dequantize);
void tensorkeep_options_set_progress(tensorkeep_options* options, tensorkeep_progress progress,
                                     void* context);
/// Opening and converting merge this adapter, such as a LoRA, after those added before. `scale`
/// multiplies its effect, and is usually 1.
tensorkeep_status tensorkeep_options_add_adapter(tensorkeep_options* options, const char* path,
                                                 double scale);

// Tensors ----------------------------------------------------------------------------------------

/// Immutable values. Nothing is read until asked. A tensor keeps its file open.
typedef struct tensorkeep_tensor tensorkeep_tensor;
/// Tells the owner of borrowed memory that the library has finished with it. It is called once,
/// from any thread: when the last handle that uses the memory is freed, or if borrowing fails.
/// Where it is NULL, the caller keeps the memory for as long as such a handle is in use.
typedef void (*tensorkeep_release)(void* context);

/// Borrows `size` bytes, which must be exactly the size of the dtype and shape.
tensorkeep_status tensorkeep_tensor_borrow(const char* dtype, const uint64_t* shape, size_t rank,
                                           const void* data, size_t size,
                                           tensorkeep_release release, void* context,
                                           tensorkeep_tensor** result);
void tensorkeep_tensor_free(tensorkeep_tensor* tensor);

/// Valid while the tensor lives.
const char* tensorkeep_tensor_dtype(const tensorkeep_tensor* tensor);
size_t tensorkeep_tensor_rank(const tensorkeep_tensor* tensor);
/// `rank` dimensions, outermost first. Valid while the tensor lives.
const uint64_t* tensorkeep_tensor_shape(const tensorkeep_tensor* tensor);
uint64_t tensorkeep_tensor_bytes(const tensorkeep_tensor* tensor);

/// Along each of the first `dimensions`, takes `counts[d]` indices from `starts[d]`, `steps[d]`
/// apart. A step may be negative; NULL means steps of 1. The rank does not change.
tensorkeep_status tensorkeep_tensor_slice(const tensorkeep_tensor* tensor, const uint64_t* starts,
                                          const uint64_t* counts, const int64_t* steps,
                                          size_t dimensions, tensorkeep_tensor** result);
/// Converts among F64, F32, F16, BF16 and the FP8 types, as the values are read.
tensorkeep_status tensorkeep_tensor_cast(const tensorkeep_tensor* tensor, const char* dtype,
                                         tensorkeep_tensor** result);
/// Fills `size` bytes, which must be exactly the tensor's size.
tensorkeep_status tensorkeep_tensor_read(const tensorkeep_tensor* tensor, void* destination,
                                         size_t size, const tensorkeep_options* options);

// Checkpoints ------------------------------------------------------------------------------------

/// Named tensors and metadata. Text that it returns is valid until it is changed or freed.
typedef struct tensorkeep_checkpoint tensorkeep_checkpoint;

/// Opens a file, a shard index or a model's folder, and reads only its catalog.
tensorkeep_status tensorkeep_open(const char* path, tensorkeep_checkpoint** result);
tensorkeep_status tensorkeep_open_with(const char* path, const tensorkeep_options* options,
                                       tensorkeep_checkpoint** result);
/// Borrows the bytes of one file.
tensorkeep_status tensorkeep_open_memory(const void* data, size_t size, tensorkeep_release release,
                                         void* context, tensorkeep_checkpoint** result);
/// An empty checkpoint.
tensorkeep_status tensorkeep_checkpoint_new(tensorkeep_checkpoint** result);
void tensorkeep_checkpoint_free(tensorkeep_checkpoint* checkpoint);

/// How many tensors it has. They are in storage order, or in the order they were added.
size_t tensorkeep_checkpoint_count(const tensorkeep_checkpoint* checkpoint);
/// NULL past the end.
const char* tensorkeep_checkpoint_name(const tensorkeep_checkpoint* checkpoint, size_t index,
                                       size_t* size);
tensorkeep_status tensorkeep_checkpoint_at(const tensorkeep_checkpoint* checkpoint, size_t index,
                                           tensorkeep_tensor** result);
tensorkeep_status tensorkeep_checkpoint_find(const tensorkeep_checkpoint* checkpoint,
                                             const char* name, tensorkeep_tensor** result);
/// Fails if the name is taken. The caller still frees `tensor`, and may do so at once.
tensorkeep_status tensorkeep_checkpoint_add(tensorkeep_checkpoint* checkpoint, const char* name,
                                            const tensorkeep_tensor* tensor);
/// Casts the F64, F32, F16 and BF16 tensors, except the scales of FP8 and FP4 weights.
tensorkeep_status tensorkeep_checkpoint_cast(const tensorkeep_checkpoint* checkpoint,
                                             const char* dtype, tensorkeep_checkpoint** result);
/// Reads every tensor, in parallel, to the destination of the same index. `count` must be the
/// number of tensors, and each size exactly its tensor's.
tensorkeep_status tensorkeep_checkpoint_read(const tensorkeep_checkpoint* checkpoint,
                                             void* const* destinations, const size_t* sizes,
                                             size_t count, const tensorkeep_options* options);
/// Writes what `tensorkeep hash` prints: 64 hex digits and a NUL.
tensorkeep_status tensorkeep_checkpoint_hash(const tensorkeep_checkpoint* checkpoint,
                                             const tensorkeep_options* options, char result[65]);

/// Keys are sorted. NULL past the end.
const char* tensorkeep_metadata_key(const tensorkeep_checkpoint* checkpoint, size_t index,
                                    size_t* size);
const char* tensorkeep_metadata_value(const tensorkeep_checkpoint* checkpoint, size_t index,
                                      size_t* size);
/// The value of `key`, or NULL.
const char* tensorkeep_metadata_find(const tensorkeep_checkpoint* checkpoint, const char* key,
                                     size_t* size);
tensorkeep_status tensorkeep_metadata_set(tensorkeep_checkpoint* checkpoint, const char* key,
                                          const char* value);

/// What the files hold that is not among the tensors, and why. NULL past the end.
const char* tensorkeep_skipped_name(const tensorkeep_checkpoint* checkpoint, size_t index,
                                    size_t* size);
const char* tensorkeep_skipped_reason(const tensorkeep_checkpoint* checkpoint, size_t index,
                                      size_t* size);

// Saving -----------------------------------------------------------------------------------------

/// Writes a safetensors file. `path` keeps its old content until the new one is whole.
tensorkeep_status tensorkeep_save(const tensorkeep_checkpoint* checkpoint, const char* path,
                                  const tensorkeep_options* options);
/// Writes the Hugging Face Hub's layout, with at most `max_shard_bytes` of tensor data in a shard;
/// a larger tensor gets its own. If interrupted, the folder opens as the old model or the new one.
tensorkeep_status tensorkeep_save_sharded(const tensorkeep_checkpoint* checkpoint,
                                          const char* folder, uint64_t max_shard_bytes,
                                          const tensorkeep_options* options);
/// The bytes of the file that `tensorkeep_save` would write. The caller gives them to `free`.
tensorkeep_status tensorkeep_save_memory(const tensorkeep_checkpoint* checkpoint,
                                         const tensorkeep_options* options, void** data,
                                         size_t* size);

// Writing one tensor at a time -------------------------------------------------------------------

/// What a file will hold. It is checked as a whole when a writer is made of it.
typedef struct tensorkeep_declaration tensorkeep_declaration;

tensorkeep_status tensorkeep_declaration_new(tensorkeep_declaration** result);
void tensorkeep_declaration_free(tensorkeep_declaration* declaration);
tensorkeep_status tensorkeep_declaration_add(tensorkeep_declaration* declaration, const char* name,
                                             const char* dtype, const uint64_t* shape, size_t rank);
tensorkeep_status tensorkeep_declaration_set_metadata(tensorkeep_declaration* declaration,
                                                      const char* key, const char* value);

/// Writes the file that `tensorkeep_save` would, from tensors handed over in any order. Nothing
/// appears at the path until the commit. Any failure, or freeing it first, abandons the file.
typedef struct tensorkeep_writer tensorkeep_writer;

/// Copies `declaration` and `options`. A progress callback's context must outlive the writer.
tensorkeep_status tensorkeep_writer_new(const tensorkeep_declaration* declaration, const char* path,
                                        const tensorkeep_options* options,
                                        tensorkeep_writer** result);
void tensorkeep_writer_free(tensorkeep_writer* writer);
/// The declared names in the file's order, which a pipe needs them in. NULL past the end.
const char* tensorkeep_writer_name(const tensorkeep_writer* writer, size_t index);
/// `tensor` must be of the declared dtype and shape. It is not used once the call returns.
tensorkeep_status tensorkeep_writer_write(tensorkeep_writer* writer, const char* name,
                                          const tensorkeep_tensor* tensor);
/// Fails if a tensor is missing.
tensorkeep_status tensorkeep_writer_commit(tensorkeep_writer* writer);

// Converting and merging whole models ------------------------------------------------------------

/// What to do to a model between reading and writing it. NULL stands for the defaults.
typedef struct tensorkeep_conversion tensorkeep_conversion;
/// What became of a model. Text that it returns is valid until it is freed.
typedef struct tensorkeep_report tensorkeep_report;

tensorkeep_status tensorkeep_conversion_new(tensorkeep_conversion** result);
void tensorkeep_conversion_free(tensorkeep_conversion* conversion);
/// Sets an option of `tensorkeep convert`, by its name without the leading dashes:
/// - "root", "tied", "dtype", "quantize", "imatrix", "layout", "base", "max-shard-size", "format",
///   "variant", "max-bytes", "separator" and "decimal";
/// - "include", "exclude", "keep-float" and "quantize-only", to which each call adds a glob;
/// - "force", "dry-run", "skip-unsupported", "header", "index", "keep-structure", "to-torch" and
///   "keep-classes", which take "yes" or "no".
tensorkeep_status tensorkeep_conversion_set(tensorkeep_conversion* conversion, const char* name,
                                            const char* value);
/// As `--rename FROM=TO`.
tensorkeep_status tensorkeep_conversion_add_rename(tensorkeep_conversion* conversion,
                                                   const char* from, const char* to);
/// As `--dtype-for GLOB=DTYPE`. `dtype` may also be a type of GGUF, such as "Q8_0".
tensorkeep_status tensorkeep_conversion_add_dtype_for(tensorkeep_conversion* conversion,
                                                      const char* glob, const char* dtype);
tensorkeep_status tensorkeep_conversion_set_metadata(tensorkeep_conversion* conversion,
                                                     const char* key, const char* value);

/// Does what `tensorkeep convert` does. Adapters, dequantizing, checksums, threads and progress
/// come from `options`. `report` may be NULL.
tensorkeep_status tensorkeep_convert(const char* from, const char* to,
                                     const tensorkeep_conversion* conversion,
                                     const tensorkeep_options* options, tensorkeep_report** report);
/// The same for `tensorkeep merge`, of `count` models. `weights` has one for each, or is NULL for
/// the mean. `method` is "sum" or "slerp"; NULL means "sum".
tensorkeep_status tensorkeep_merge(const char* const* from, const double* weights, size_t count,
                                   const char* method, const char* to,
                                   const tensorkeep_conversion* conversion,
                                   const tensorkeep_options* options, tensorkeep_report** report);

/// One of a report's lists of notes. A note has a name, which may come from a file, and a text.
typedef int32_t tensorkeep_note_kind;
enum {
  /// What was left alone or may no longer fit, and values that a cast lost. Show these.
  TENSORKEEP_NOTE_WARNING = 0,
  /// What the input holds and the output does not, and why.
  TENSORKEEP_NOTE_SKIPPED = 1,
  /// The settings and names that were changed to match the weights, and how.
  TENSORKEEP_NOTE_CHANGED = 2,
  /// What unpickling would import that is not known to be harmless. None of it was imported.
  TENSORKEEP_NOTE_UNSAFE_IMPORT = 3,
  /// The files "copied" beside the weights, and those "written" for a GGUF output of several.
  TENSORKEEP_NOTE_FILE = 4,
  /// The output's tensors, each with a text such as "BF16 [768, 2304]".
  TENSORKEEP_NOTE_TENSOR = 5,
  /// The weights that were quantized, each with its scheme.
  TENSORKEEP_NOTE_QUANTIZED = 6
};

void tensorkeep_report_free(tensorkeep_report* report);
/// The size of the output's tensors.
uint64_t tensorkeep_report_bytes(const tensorkeep_report* report);
/// How many tensors the conversion's selection left out.
uint64_t tensorkeep_report_deselected(const tensorkeep_report* report);
/// 0 for a kind that this version does not have.
size_t tensorkeep_report_count(const tensorkeep_report* report, tensorkeep_note_kind kind);
/// NULL past the end.
const char* tensorkeep_report_name(const tensorkeep_report* report, tensorkeep_note_kind kind,
                                   size_t index, size_t* size);
const char* tensorkeep_report_text(const tensorkeep_report* report, tensorkeep_note_kind kind,
                                   size_t index, size_t* size);

#ifdef __cplusplus
}
#endif

#endif  // TENSORKEEP_TENSORKEEP_H
