#include "nnferry/formats/paddle/read/translator.h"

#include <algorithm>
#include <set>

#include "nnferry/convert/stand_in.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/formats/paddle/read/signature.h"
#include "nnferry/graph/text.h"

namespace nnferry::paddle {
namespace {

constexpr std::string_view kCustomPrefix = "custom_op.";
constexpr std::string_view kCustomDomain = "Paddle";

/// PIR's in-place spelling of an operator ends in `_`.
template <typename Entry>
const Entry* find(const Registry<Entry>& table, std::string_view type, bool is_legacy) {
  const Entry* found = table.find(type);
  return found == nullptr && !is_legacy && type.ends_with('_') ? table.find(type.substr(0, type.size() - 1)) : found;
}

std::string plain_name(const std::string& type) {
  return type.starts_with(kCustomPrefix) ? type.substr(kCustomPrefix.size()) : type;
}

Strings scope_of(std::string_view path) {
  Strings scope = split(path, "/");
  if (!scope.empty()) scope.erase(scope.begin());  // The model itself.
  return scope;
}

void collect_writes(const Block& block, std::set<VariableId>& written) {
  for (const Operation& operation : block.operations) {
    for (const Block& inner : operation.blocks) collect_writes(inner, written);
    for (const Slot& slot : operation.outputs) {
      written.insert(slot.variables.begin(), slot.variables.end());
    }
  }
}

/// Recorded sizes come from the recorded inputs, so they do not hold for others.
Type with_free_sizes(Type type) {
  if (type.shape) type.shape = unknown_shape(std::ssize(*type.shape));
  return type;
}

/// Puts the variables that it is shown back as they were. What a nested graph made must not outlive it in them.
template <typename Held>
class Restorer {
 public:
  explicit Restorer(std::vector<Held>& values) : values_(&values) {}
  Restorer(const Restorer&) = delete;
  Restorer& operator=(const Restorer&) = delete;
  ~Restorer() {
    for (auto& [id, old] : saved_) (*values_)[id] = std::move(old);
  }
  void save(VariableId id) { saved_.try_emplace(id, (*values_)[id]); }

 private:
  std::vector<Held>* values_;
  std::map<VariableId, Held> saved_;
};

}  // namespace

std::vector<Type> Translator::declared(const Slot& slot) const {
  std::vector<Type> types;
  for (const VariableId id : slot.variables)
    types.insert(types.end(), variable(id).types.begin(), variable(id).types.end());
  return types;
}

Values Translator::read(const VariableIds& ids) {
  Values values;
  for (const VariableId id : ids) {
    const std::vector<Type>& types = variable(id).types;
    if (!values_[id].empty() || types.empty()) {
      values.insert(values.end(), values_[id].begin(), values_[id].end());
    } else if (types.front().kind == Type::Kind::Sequence) {
      const DType dtype = types.front().element->dtype;
      values.push_back(
          builder_.op("SequenceEmpty", {},
                      {{"dtype", static_cast<std::int64_t>(dtype == DType::Undefined ? DType::Float32 : dtype)}}));
    } else {
      fail("it reads {}, which nothing computes", printable(variable(id).name));
    }
  }
  return values;
}

VariableIds Translator::written_by(const Block& block) const {
  std::set<VariableId> written;
  collect_writes(block, written);
  std::erase_if(written, [&](VariableId id) { return variable(id).depth >= block.depth || !variable(id).is_read(); });
  return {written.begin(), written.end()};
}

void Translator::run(const Block& block) {
  const std::shared_ptr<const Origin> outer = builder_.set_origin(nullptr);
  for (const Operation& operation : block.operations) run(operation);
  builder_.set_origin(outer);
}

Values Translator::call(const Block& block, const VariableIds& bound, const Values& values,
                        const VariableIds& results) {
  std::set<VariableId> changed(bound.begin(), bound.end());
  collect_writes(block, changed);
  Restorer restorer(values_);
  Restorer lod_restorer(lods_);
  for (const VariableId id : changed) {
    restorer.save(id);
    lods_[id].clear();  // No lengths are carried in or out.
    lod_restorer.save(id);
  }
  for (std::size_t i = 0; i < bound.size(); ++i) {
    if (values[i] != nullptr) values_[bound[i]] = {values[i]};
  }
  run(block);
  Values held;
  for (const VariableId id : results) held.push_back(current(id));
  return held;
}

void Translator::set_lod(VariableId id, Lod lod) {
  for (const Sequences& level : lod) has_lone_sequences_ = has_lone_sequences_ && level.is_lone();
  lods_[id] = std::move(lod);
}

bool Translator::is_read_once(const Value* value) const {
  std::size_t readers = 0;
  for (VariableId id = 0; id < values_.size(); ++id) {
    if (std::ranges::count(values_[id], value) > 0) readers += variable(id).readers.size();
  }
  return readers == 1;
}

/// Nearly every operator passes on the LoD of its first operand that has one, if it keeps the rows. Where the sizes do
/// not prove that, the file's record of the result decides.
std::map<VariableId, Lod> Translator::inherited_lods(const Operation& operation,
                                                     const std::vector<Values>& results) const {
  std::optional<VariableId> source;
  for (const Slot& slot : operation.inputs) {
    for (const VariableId id : slot.variables) {
      const bool is_main = slot.name == "X" && id == slot.variables.front();
      if (!lods_[id].empty() && values_[id].size() == 1 && (!source || is_main)) source = id;
    }
  }
  const auto rows = [](const Value* value) {
    return value->type.rank() > 0 ? value->type.shape->front() : Dim::size();
  };
  std::map<VariableId, Lod> lods;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const VariableIds& ids = operation.outputs[i].variables;
    for (std::size_t k = 0; k < ids.size() && results[i].size() == ids.size(); ++k) {
      const bool inherits =
          source && (rows(results[i][k]) == rows(values_[*source][0]) || variable(ids[k]).lod_levels > 0);
      lods[ids[k]] = inherits ? lods_[*source] : Lod();
    }
  }
  return lods;
}

Value* Translator::current(VariableId id) {
  const std::vector<Type>& types = variable(id).types;
  if (types.size() != 1) fail("a list of tensors passes through it");
  return values_[id].empty() && types.front().kind != Type::Kind::Sequence ? nullptr : read({id}).front();
}

void Translator::run(const Operation& operation) {
  const Converters& all = registered<Converters>();
  const Converter* converter = find(all.of_format(program_->is_legacy), operation.type, program_->is_legacy);
  const std::shared_ptr<const Origin> origin = origin_of(operation, converter);
  builder_.set_origin(origin);
  const auto stand_in = [&](std::string reason, std::string advice, bool may_follow = false) {
    builder_.set_origin(origin);
    Attributes problem{{"reason", std::move(reason)}, {"advice", std::move(advice)}};
    if (may_follow && reads_stand_in(operation)) problem.set("follows", std::int64_t{1});
    return opaque(operation, kStandIn, std::move(problem));
  };
  std::vector<Values> results;
  std::map<VariableId, Lod> lods;
  try {
    if (const auto renamed = options_->renamed_ops.find(origin->op); renamed != options_->renamed_ops.end()) {
      results = convert_custom(operation, renamed->second);
    } else if (converter != nullptr) {
      results = convert(operation, *converter, lods);
    } else if (const std::string* reason = find(all.refusals(), operation.type, program_->is_legacy)) {
      results = stand_in(*reason, "");
    } else {
      results = stand_in("no converter",
                         "cut the model before it with --output, or map a custom operator to an ONNX one with "
                         "--rename-op OP=DOMAIN::NAME");
    }
  } catch (const Misfit& error) {
    results = stand_in(error.what(), "", true);
  } catch (const UnknownShape& error) {
    results = stand_in(error.what(), "", true);
  } catch (const Error& error) {
    results = stand_in(error.what(), "", reads_untyped(operation));
  }
  lods.merge(inherited_lods(operation, results));
  for (auto& [id, lod] : lods) set_lod(id, std::move(lod));
  for (std::size_t i = 0; i < operation.outputs.size(); ++i) {
    const Slot& slot = operation.outputs[i];
    // Training would update a parameter here, like the statistics of a batch_norm. In inference it keeps its value.
    const auto is_missed = [&](VariableId id) {
      return variable(id).is_read() && (values_[id].empty() || values_[id].front()->role != Role::State);
    };
    if (results[i].empty() && operation.blocks.empty() && std::ranges::any_of(slot.variables, is_missed)) {
      const std::string name = slot.name.empty() ? std::to_string(i) : printable(slot.name);
      results[i] = stand_in(fmt::format("its result {} has no converter", name), "")[i];
    }
    if (!results[i].empty()) bind(slot, results[i]);
  }
}

std::vector<Values> Translator::convert(const Operation& operation, const Converter& converter,
                                        std::map<VariableId, Lod>& lods) {
  const auto attempt = [&] {
    Op op(*this, operation, *converter.signature);
    std::vector<Values> results = op.finish(converter.convert(op, builder_).values);
    lods = op.result_lods();
    return results;
  };
  if (!program_->is_legacy || !operation.blocks.empty()) return attempt();
  try {
    return attempt();
  } catch (const Error&) {
    // Before Paddle 2.5, what is 0-D today had one axis. A program of that time may depend on it, and records it so.
    Restorer restorer(values_);
    bool is_changed = false;
    for (const Slot& slot : operation.inputs) {
      for (const VariableId id : slot.variables) {
        if (values_[id].size() != 1 || values_[id][0]->type.rank() != 0 || variable(id).types[0].rank() != 1) continue;
        restorer.save(id);
        values_[id] = {builder_.unsqueeze(values_[id][0], {0})};
        is_changed = true;
      }
    }
    if (!is_changed) throw;
    return attempt();
  }
}

std::vector<Values> Translator::convert_custom(const Operation& operation, const std::string& name) {
  if (!operation.blocks.empty()) fail("an operator with blocks cannot be renamed");
  for (const Slot& slot : operation.inputs) read(slot.variables);
  Attributes attributes;
  for (const Attribute& attribute : operation.attributes) {
    if (!is_harmless(attribute)) attributes.set(attribute.name, attribute.value);
  }
  return opaque(operation, name.find("::") == std::string::npos ? fmt::format("{}::{}", kCustomDomain, name) : name,
                attributes);
}

std::vector<Values> Translator::opaque(const Operation& operation, std::string_view name, Attributes attributes) {
  Values inputs;
  for (const Slot& slot : operation.inputs) {
    if (slot.variables.empty() && slot.name.empty()) inputs.push_back(nullptr);
    for (const VariableId id : slot.variables) inputs.insert(inputs.end(), values_[id].begin(), values_[id].end());
  }
  std::vector<Type> types;
  for (const Slot& slot : operation.outputs) {
    for (const Type& type : declared(slot)) types.push_back(options_->inputs.empty() ? type : with_free_sizes(type));
  }
  const Values outputs = builder_.opaque(name, inputs, std::move(attributes), types);
  std::vector<Values> results;
  for (auto next = outputs.begin(); const Slot& slot : operation.outputs) {
    results.emplace_back(next, next + std::ssize(declared(slot)));
    next += std::ssize(results.back());
  }
  return results;
}

Values Translator::operands_of(const Operation& operation) const {
  Values operands;
  for (const Slot& slot : operation.inputs) {
    for (const VariableId id : slot.variables) operands.insert(operands.end(), values_[id].begin(), values_[id].end());
  }
  return operands;
}

/// A stand-in's result has no more than the recorded type, so a shape may be lacking for that alone.
bool Translator::reads_stand_in(const Operation& operation) const {
  return std::ranges::any_of(operands_of(operation),
                             [](const Value* value) { return is(value->producer(), kStandIn); });
}

bool Translator::reads_untyped(const Operation& operation) const {
  return std::ranges::any_of(operands_of(operation), [](const Value* value) {
    return value->type.dtype == DType::Undefined && !value->type.element;
  });
}

void Translator::bind(const Slot& slot, const Values& values) {
  for (auto next = values.begin(); const VariableId id : slot.variables) {
    values_[id].assign(next, next + std::ssize(variable(id).types));
    next += std::ssize(values_[id]);
    Value* value = values_[id].size() == 1 ? values_[id].front() : nullptr;
    if (value != nullptr && value->name.empty() && !value->constant) value->name = variable(id).name;
  }
}

std::shared_ptr<const Origin> Translator::origin_of(const Operation& operation, const Converter* converter) const {
  auto origin = std::make_shared<Origin>(Origin{.op = plain_name(operation.type), .scope = scope_of(operation.scope)});
  const bool has_results = converter != nullptr && !converter->signature->results.empty();
  const Strings main_slots = has_results ? converter->signature->results.front().sources : Strings();
  for (const Slot& slot : operation.inputs) {
    for (const VariableId id : slot.variables) origin->inputs.push_back(variable(id).name);
  }
  for (const Slot& slot : operation.outputs) {
    Strings names;
    for (const VariableId id : slot.variables) names.push_back(variable(id).name);
    const bool is_main = std::ranges::count(main_slots, slot.name) > 0;
    origin->outputs.insert(is_main ? origin->outputs.begin() : origin->outputs.end(), names.begin(), names.end());
  }
  origin->name = origin->outputs.empty() ? origin->op : origin->outputs.front();
  return origin;
}

}  // namespace nnferry::paddle
