#include <algorithm>
#include <array>

#include "nnferry/formats/tflite/read/files/program.h"
#include "nnferry/formats/tflite/read/files/wire.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/text.h"
#include "nnferry/io/file.h"

namespace nnferry::tflite {
namespace {

/// In the order of their numbers.
constexpr std::string_view kBuiltinNames =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR "
    "FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC "
    "LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH "
    "SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN "
    "GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM "
    "STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM "
    "CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN "
    "TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN "
    "FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
    "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE "
    "MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG "
    "QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND "
    "SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO "
    "RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL "
    "CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE "
    "RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX "
    "UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC "
    "STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP "
    "STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL "
    "STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR "
    "STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER "
    "STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE "
    "STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA "
    "STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER "
    "STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT "
    "STABLEHLO_CBRT STABLEHLO_CASE ";
constexpr int kCustom = 32;
constexpr int kResource = 13;

DType dtype_from_number(int number) {
  using enum DType;
  constexpr std::array kTypes{Float32,   Float16,   Int32,  UInt8,   Int64,      String, Bool,
                              Int16,     Complex64, Int8,   Float64, Complex128, UInt64, Undefined,
                              Undefined, UInt32,    UInt16, Int4,    BFloat16,   Int2,   UInt4};
  return number >= 0 && number < std::ssize(kTypes) ? kTypes.at(number) : Undefined;
}

/// A count, the offset of each string and of the end, and then the strings.
Tensor strings_in(const Bytes& bytes, const Ints& dims) {
  const std::int64_t count = element_count(dims);
  const Ints offsets = Tensor(DType::Int32, {count + 1}, slice_bytes(bytes, 4, 4 * (count + 1))).ints();
  const std::string all = bytes->read_all();
  if (offsets.front() < 0 || !std::ranges::is_sorted(offsets) || offsets.back() > std::ssize(all))
    fail("has strings that lie outside it");
  Strings strings;
  for (std::int64_t i = 0; i < count; ++i) strings.push_back(all.substr(offsets[i], offsets[i + 1] - offsets[i]));
  return {dims, std::move(strings)};
}

class Parser {
 public:
  explicit Parser(const std::filesystem::path& path)
      : file_(file_bytes(path)), memory_(File::open(path).map()), allowance_((16 * file_->size()) + (1 << 20)) {}

  Program read() {
    const auto* model = verified<wire::Model>({start(), static_cast<std::size_t>(file_->size())});
    if (model == nullptr) fail("it is truncated or damaged: it is not a valid TFLite model");
    if (model->version() != 3) fail("it has version {} of TFLite's schema, not 3", model->version());
    buffers_ = tables_in(model->buffers());
    codes_ = tables_in(model->codes());
    Program program{.description = text_of(model->description())};
    for (const wire::Subgraph* graph : tables_in(model->graphs())) program.graphs.push_back(read_graph(*graph));
    if (program.graphs.empty()) fail("it has no graph");
    for (const wire::Signature* signature : tables_in(model->signatures())) {
      if (signature->graph() >= program.graphs.size()) fail("a signature refers to a graph that it lacks");
      program.signatures.push_back({text_of(signature->key()), signature->graph()});
    }
    for (const wire::Note* note : tables_in(model->notes())) {
      if (text_of(note->name()) == "TFLITE_METADATA") program.facts = buffer(note->buffer());
    }
    return program;
  }

 private:
  [[nodiscard]] const std::uint8_t* start() const { return reinterpret_cast<const std::uint8_t*>(memory_.get()); }

  /// Many tables may point to one long list, so what is copied is counted.
  template <typename List>
  const List* counted(const List* list) {
    allowance_ -= list != nullptr ? list->size() : 0;
    if (allowance_ < 0) fail("it is damaged: its tables refer to far more than it holds");
    return list;
  }
  std::string text_of(const flatbuffers::String* text) { return flatbuffers::GetString(counted(text)); }
  Ints ints_of(const flatbuffers::Vector<std::int32_t>* list) { return numbers_in<std::int64_t>(counted(list)); }

  [[nodiscard]] Bytes range(std::uint64_t offset, std::uint64_t size) const {
    if (std::cmp_greater(offset, file_->size()) || size > file_->size() - offset)
      fail("it is truncated or damaged: {} bytes are missing from offset {}", size, offset);
    return slice_bytes(file_, static_cast<std::int64_t>(offset), static_cast<std::int64_t>(size));
  }

  /// Null if it is empty.
  [[nodiscard]] Bytes buffer(std::size_t index) const {
    if (index == 0 && buffers_.empty()) return nullptr;
    if (index >= buffers_.size()) fail("it is damaged: it refers to buffer {}, but has {}", index, buffers_.size());
    const wire::Buffer& stored = *buffers_[index];
    if (stored.offset() > 1) return stored.size() > 0 ? range(stored.offset(), stored.size()) : nullptr;
    if (stored.data() == nullptr || stored.data()->size() == 0) return nullptr;
    return range(stored.data()->data() - start(), stored.data()->size());
  }

  Quantization read_quantization(const wire::Quantization& stored, const TensorInfo& info, const Ints& dims) {
    if (stored.other_scheme() != 0) fail("is quantized in blocks or by a scheme of its own");
    Quantization result{numbers_in<double>(counted(stored.scales())),
                        numbers_in<std::int64_t>(counted(stored.zero_points())), stored.axis()};
    if (!is_integer(info.dtype) || result.scales.empty() || result.scales == Floats{0}) return {};
    const auto count = std::ssize(result.scales);
    if (result.zero_points.size() <= 1)
      result.zero_points.resize(count, result.zero_points.empty() ? 0 : result.zero_points[0]);
    // A bias may name its layer's axis.
    if (count == 1 || dims.size() == 1) result.axis = 0;
    if (std::ssize(result.zero_points) != count ||
        (count > 1 && (result.axis < 0 || result.axis >= std::ssize(dims) || dims[result.axis] != count)))
      fail("has scales that do not fit its shape");
    return result;
  }

  static Tensor read_constant(const wire::Tensor& tensor, DType dtype, const Ints& dims, const Bytes& bytes) {
    if (tensor.sparsity() != nullptr) return densified(*tensor.sparsity(), dtype, dims, bytes);
    if (dtype == DType::String) return strings_in(bytes, dims);
    const std::int64_t size = byte_count(dtype, element_count(dims));
    if (size > bytes->size()) fail("needs {} bytes, but has {}", size, bytes->size());
    return {dtype, dims, slice_bytes(bytes, 0, size)};
  }

  TensorInfo read_tensor(const wire::Tensor& tensor) {
    TensorInfo info{
        .name = text_of(tensor.name()), .dtype = dtype_from_number(tensor.type()), .is_variable = tensor.is_variable()};
    const Ints dims = ints_of(tensor.shape());
    const Ints signature = ints_of(tensor.signature());
    if (dims.size() > limits::kRank) fail("a rank of {} is above the limit of {}", dims.size(), limits::kRank);
    if (!dims.empty() || tensor.has_rank()) info.dims = signature.size() == dims.size() ? signature : dims;
    Bytes bytes = info.is_variable ? nullptr : buffer(tensor.buffer());
    if (!bytes && (tensor.sparsity() != nullptr || std::ranges::count(info.dims.value_or(Ints()), 0) > 0) &&
        info.dims == dims)
      bytes = owned_bytes({});
    try {
      if (info.dtype == DType::Undefined && tensor.type() != kResource)
        fail("has type number {}, which ONNX lacks", tensor.type());
      if (tensor.external_buffer() != 0) fail("is stored in another file");
      if (tensor.quantization() != nullptr) info.quantization = read_quantization(*tensor.quantization(), info, dims);
      if (bytes && info.dtype != DType::Undefined) info.constant = read_constant(tensor, info.dtype, dims, bytes);
    } catch (const Error& error) {
      info.problem = error.what();
    }
    return info;
  }

  Ints read_ids(const flatbuffers::Vector<std::int32_t>* list, const Subgraph& graph, bool may_omit) {
    Ints ids = ints_of(list);
    for (const TensorId id : ids) {
      if (id < (may_omit ? -1 : 0) || id >= std::ssize(graph.tensors))
        fail("it is damaged: it refers to tensor {}, but has {}", id, graph.tensors.size());
    }
    return ids;
  }

  void read_custom_options(const wire::Operator& stored, Operation& operation) {
    std::span<const std::uint8_t> bytes;
    if (const auto* list = counted(stored.custom_options())) bytes = {list->data(), list->size()};
    if (stored.custom_offset() > 1) {
      allowance_ -= range(stored.custom_offset(), stored.custom_size())->size();
      bytes = {start() + stored.custom_offset(), static_cast<std::size_t>(stored.custom_size())};
    }
    constexpr std::size_t kMostWords = 64;
    if (std::optional<Attributes> options = flexible_options(bytes)) {
      operation.options = *std::move(options);
    } else if (const std::size_t words = std::min(bytes.size() / 4, kMostWords); words > 0) {
      const Bytes raw = slice_bytes(file_, bytes.data() - start(), static_cast<std::int64_t>(4 * words));
      operation.raw_options = Tensor(DType::Int32, {static_cast<std::int64_t>(words)}, raw).ints();
    }
  }

  Operation read_operation(const wire::Operator& stored, const Subgraph& graph) {
    static const Strings kNames = split(kBuiltinNames, " ");
    if (stored.code() >= codes_.size()) fail("it is damaged: it refers to operator code {}", stored.code());
    const wire::OperatorCode& code = *codes_[stored.code()];
    const int number = std::max<int>(code.old_number(), code.number());
    Operation operation{.is_custom = number == kCustom,
                        .inputs = read_ids(stored.inputs(), graph, true),
                        .outputs = read_ids(stored.outputs(), graph, false),
                        .intermediates = read_ids(stored.intermediates(), graph, false)};
    if (operation.is_custom) {
      operation.type = text_of(code.custom_name());
      read_custom_options(stored, operation);
    } else {
      operation.type = number >= 0 && number < std::ssize(kNames) ? kNames[number] : fmt::format("BUILTIN_{}", number);
      operation.options = builtin_options(stored);
    }
    return operation;
  }

  Subgraph read_graph(const wire::Subgraph& stored) {
    Subgraph graph;
    for (const wire::Tensor* tensor : tables_in(counted(stored.tensors())))
      graph.tensors.push_back(read_tensor(*tensor));
    graph.inputs = read_ids(stored.inputs(), graph, false);
    graph.outputs = read_ids(stored.outputs(), graph, false);
    for (const wire::Operator* op : tables_in(counted(stored.operators())))
      graph.operations.push_back(read_operation(*op, graph));
    return graph;
  }

  Bytes file_;
  std::shared_ptr<const std::byte> memory_;
  std::int64_t allowance_;
  std::vector<const wire::Buffer*> buffers_;
  std::vector<const wire::OperatorCode*> codes_;
};

}  // namespace

Type TensorInfo::type() const {
  if (!dims) return Type::tensor(dtype);
  Shape shape;
  for (const std::int64_t dim : *dims) shape.push_back(dim < 0 ? Dim::size() : dim);
  return Type::tensor(dtype, std::move(shape));
}

Program parse(const std::filesystem::path& file) { return Parser(file).read(); }

}  // namespace nnferry::tflite
