// The operators of ai.onnx.ml that prepare features or present results.

#include <cmath>
#include <optional>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/tables.h"
#include "nnferry/graph/views.h"

namespace nnferry::pytorch {
namespace {

Expr as_float(Op& op, const Expr& x, DType from) {
  return from == DType::Float32 ? x : x.method("to", {op.dtype_of(DType::Float32)});
}

/// A float32 attribute, to compare with the input. A double would tell it from its short form.
Expr comparable(Op& op, double value) { return op.dtype() == DType::Float64 ? Expr(value) : py::float32(value); }

/// One value for all features or one for each, in a shape that broadcasts to the input's.
Expr per_feature(Op& op, std::string_view hint, const Tensor& values, bool must_fit) {
  if (values.size() == 1) return op.buffer(hint, values.reshaped({}));
  const bool is_plain = (op.rank() == 1 || op.rank() == 2) && (must_fit || op.dim(0, -1) == values.size());
  const Expr buffer = op.buffer(hint, values);
  return is_plain ? buffer : helper("spread_over_features", {buffer, op.input()});
}

void convert_scaler(Op& op) {
  const Floats offset = float_list(op, "offset");
  const Floats scale = float_list(op, "scale");
  const bool is_double = op.dtype() == DType::Float64;
  Expr y = is_double ? op.input() : as_float(op, op.input(), op.dtype());
  if (!offset.empty()) y = y - per_feature(op, "offset", vector_of(offset), true);
  if (!scale.empty()) y = y * per_feature(op, "scale", vector_of(scale), true);
  op.result(is_double ? as_float(op, y, op.dtype()) : y);
}

void convert_normalizer(Op& op) {
  if (op.rank() > 2) fail("its input has rank {}, not 1 or 2", op.known_rank());
  const std::string norm = op.choice("norm", {"MAX", "L1", "L2"});
  const Expr x = as_float(op, op.input(), op.dtype());
  op.result(norm == "MAX" ? helper("max_normalize", {x}) : helper("lp_normalize", {x, norm == "L1" ? 1 : 2, -1}));
}

void convert_binarizer(Op& op) {
  const Expr is_above = py::binary(op.input(), ">", comparable(op, op.real("threshold", 0)));
  op.result(is_above.method("to", {op.dtype_of(op.dtype())}));
}

void convert_imputer(Op& op) {
  const Floats floats = float_list(op, "imputed_value_floats");
  const Ints ints = op.ints("imputed_value_int64s");
  const double replaced_float = op.real("replaced_value_float", 0);
  const std::int64_t replaced_int = op.integer("replaced_value_int64", 0);
  const bool has_floats = is_float(op.dtype());
  const Tensor values =
      has_floats ? vector_of(floats, op.dtype()) : Tensor::from_ints(op.dtype(), {std::ssize(ints)}, ints);
  if (values.size() == 0) fail("it has no imputed values for {}", name_of(op.dtype()));
  const Expr x = op.input();
  const Expr is_missing = has_floats && std::isnan(replaced_float)
                              ? x.method("isnan")
                              : py::binary(x, "==", has_floats ? comparable(op, replaced_float) : Expr(replaced_int));
  op.result(torch("where", {is_missing, per_feature(op, "imputed", values, false), x}));
}

/// `values` with `fallback` after them.
Tensor with_default(const Tensor& values, const Tensor& fallback) {
  if (fallback.size() != 1 || fallback.dtype() != values.dtype()) fail("its default does not fit its values");
  if (values.dtype() != DType::String) return view::concat({values, fallback.reshaped({1})}, 0);
  Strings texts = values.strings();
  texts.push_back(fallback.strings()[0]);
  return vector_of(texts);
}

Tensor default_for(Op& op, DType dtype) {
  op.ignore({"default_string", "default_int64", "default_float"});
  if (std::optional<Tensor> tensor = op.attribute<Tensor>("default_tensor")) return *std::move(tensor);
  if (dtype == DType::String)
    return vector_of(Strings{op.attribute<std::string>("default_string").value_or("_Unused")});
  if (is_float(dtype)) return vector_of({op.real("default_float", -0.0F)}, dtype);
  return Tensor::from_ints(dtype, {1}, {op.integer("default_int64", -1)});
}

void map_keys(Op& op, const Tensor& keys, const Tensor& values, Repeated repeated) {
  if (keys.size() != values.size()) fail("it has {} keys, but {} values", keys.size(), values.size());
  const Search search = search_keys(op, op.input(), keys, repeated);
  const Tensor table = with_default(pick(values, search.origins), default_for(op, values.dtype()));
  op.result(look_up(op, "values", table, search.found));
}

/// LabelEncoder's `keys` or `values`, from the one of their four attributes that it has.
Tensor encoder_list(Op& op, const std::string& name) {
  if (const auto tensor = op.attribute<Tensor>(name + "_tensor")) return tensor->reshaped({tensor->size()});
  if (const auto list = op.attribute<Strings>(name + "_strings")) return vector_of(*list);
  if (const auto list = op.attribute<Ints>(name + "_int64s")) return Tensor::of(*list);
  return vector_of(float_list(op, name + "_floats"));
}

void convert_label_encoder(Op& op) {
  map_keys(op, encoder_list(op, "keys"), encoder_list(op, "values"), Repeated::FirstWins);
}

void convert_category_mapper(Op& op) {
  const Tensor texts = vector_of(string_list(op, "cats_strings"));
  const Tensor numbers = Tensor::of(op.ints("cats_int64s"));
  const bool from_text = op.dtype() == DType::String;
  map_keys(op, from_text ? texts : numbers, from_text ? numbers : texts, Repeated::LastWins);
}

void convert_one_hot_encoder(Op& op) {
  const Tensor categories = strings_or_ints(op, "cats_strings", "cats_int64s");
  const bool needs_cast = op.dtype() != DType::String && op.dtype() != DType::Int64;
  const Search search =
      search_keys(op, needs_cast ? op.input().method("long") : op.input(), categories, Repeated::LastWins);
  Expr columns = search.found;
  if (search.origins != iota(categories.size())) {
    Ints table = search.origins;
    table.push_back(categories.size());
    columns = look_up(op, "columns", Tensor::of(table), columns);
  }
  op.result(helper("encode_categories", {columns, categories.size(), op.dtype_of(DType::Float32),
                                         kw_unless(op.flag("zeros", true), "strict", true)}));
}

void convert_array_feature_extractor(Op& op) {
  const Expr x = op.rank() >= 2 ? op.input() : torch("atleast_2d", {op.input()});
  op.result(x.method("index_select", {-1, op.rank(1) == 1 ? op.input(1) : op.input(1).method("flatten")}));
}

void convert_feature_vectorizer(Op& op) {
  const Ints widths = op.ints("inputdimensions");
  if (widths.size() != op.node().inputs().size()) fail("inputdimensions needs one entry for each input");
  Exprs parts;
  for (std::size_t slot = 0; slot < widths.size(); ++slot) {
    if (widths[slot] < 0) fail("inputdimensions has a negative entry");
    const Expr x = as_float(op, op.input(slot), op.dtype(slot));
    parts.push_back(op.rank(slot) == 2 && op.dim(slot, 1) == widths[slot] ? x
                                                                          : helper("fit_columns", {x, widths[slot]}));
  }
  op.result(torch("cat", {py::list(parts), 1}));
}

/// A matrix of one row, from a Python list.
Expr row_of(Op& op, const Expr& items) {
  if (op.result_dtype() != DType::String) return op.create("tensor", {py::list({items})}, op.result_dtype());
  return py::name("np").method("array", {py::list({items}), kw("dtype", py::name("object"))});
}

void convert_dict_vectorizer(Op& op) {
  const Tensor keys = strings_or_ints(op, "string_vocabulary", "int64_vocabulary");
  if (keys.dtype() != op.type().dtype) fail("its vocabulary and its input's keys differ in type");
  const Expr fallback = op.result_dtype() == DType::String ? py::str("") : Expr(0);
  op.result(row_of(op, helper("values_at", {op.input(), op.buffer("vocabulary", keys).method("tolist"), fallback})));
}

void convert_cast_map(Op& op) {
  const std::string target = op.choice("cast_to", {"TO_FLOAT", "TO_INT64", "TO_STRING"});
  const bool is_sparse = op.choice("map_form", {"DENSE", "SPARSE"}) == "SPARSE";
  const std::int64_t length = op.integer("max_map", 1);
  if (is_sparse && length < 1) fail("max_map must be positive");
  const std::string_view kind = target == "TO_STRING" ? "str" : target == "TO_FLOAT" ? "float" : "int";
  op.result(row_of(op, helper("cast_map", {op.input(), py::name(kind), kw_unless(!is_sparse, "length", length)})));
}

void convert_zip_map(Op& op) {
  const Tensor labels = strings_or_ints(op, "classlabels_strings", "classlabels_int64s");
  op.result(helper("zip_map", {op.buffer("classes", labels).method("tolist"), op.input()}));
}

}  // namespace

void add_ml_features_ops(Converters& registry) {
  registry.add("ai.onnx.ml::ArrayFeatureExtractor", convert_array_feature_extractor, Elements::Moved);
  registry.add("ai.onnx.ml::Binarizer", convert_binarizer);
  registry.add("ai.onnx.ml::CastMap", convert_cast_map);
  registry.add("ai.onnx.ml::CategoryMapper", convert_category_mapper);
  registry.add("ai.onnx.ml::DictVectorizer", convert_dict_vectorizer);
  registry.add("ai.onnx.ml::FeatureVectorizer", convert_feature_vectorizer);
  registry.add("ai.onnx.ml::Imputer", convert_imputer);
  registry.add("ai.onnx.ml::LabelEncoder", convert_label_encoder);
  registry.add("ai.onnx.ml::Normalizer", convert_normalizer);
  registry.add("ai.onnx.ml::OneHotEncoder", convert_one_hot_encoder);
  registry.add("ai.onnx.ml::Scaler", convert_scaler);
  registry.add("ai.onnx.ml::ZipMap", convert_zip_map);
}

}  // namespace nnferry::pytorch
