#include "nnferry/formats/torch/write/modules/settings.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <ranges>

#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using py::Exprs;
using Column = std::vector<std::optional<Expr>>;  ///< For each instance a value, or nothing if any will do.

struct Setting {
  Column values;
  std::string name;
  std::string member;  ///< In which it is first used.
  bool is_keyword = false;
  std::optional<Expr> fallback;
  Expr parameter = py::variable();
  std::optional<Expr> attribute;  ///< Stands in `forward` for the attribute that keeps it.
};

bool is_width(std::string_view name) { return name.ends_with("channels") || name.ends_with("features"); }

std::string key_of(const Column& values) {
  std::string key;
  for (const std::optional<Expr>& value : values) key += (value ? py::print(*value) : "") + ';';
  return key;
}

/// Whether `holds` does for each integer of `values`, with that of `base` in the same instance.
template <typename Holds>
bool follows(const Column& values, const Column& base, const Holds& holds) {
  return std::ranges::equal(values, base, [&](const std::optional<Expr>& value, const std::optional<Expr>& other) {
    return !value || (other && value->as_int() && other->as_int() > 0 && holds(*value->as_int(), *other->as_int()));
  });
}

Expr annotation_of(const Column& values) {
  std::map<std::string, Expr> types;
  for (const std::optional<Expr>& value : values) {
    if (!value) continue;
    Expr type = py::name(value->as_int()                                       ? "int"
                         : value->text() == "True" || value->text() == "False" ? "bool"
                                                                               : "float");
    if (value->text().starts_with('"')) type = py::name("str");
    if (value->kind() == Expr::Kind::Tuple) type = py::name("tuple")[py::tuple({py::name("int"), py::ellipsis()})];
    if (value->kind() == Expr::Kind::Attribute) {
      type = value->children()[0].text() == "nn"
                 ? py::name("type")[py::name("nn").attr("Module")]
                 : py::name("Callable")[py::tuple({py::list({py::name("Tensor")}), py::name("Tensor")})];
    }
    types.try_emplace(py::print(type), type);
  }
  if (types.contains("float")) types.erase("int");
  Expr all;
  for (const auto& [text, type] : types) all = all.is_none() ? type : py::binary(all, "|", type);
  return all;
}

/// The value that says "nothing special", or else the most common one.
Expr fallback_of(const Setting& setting) {
  std::map<std::string, int> counts;
  std::optional<Expr> best;
  for (const std::optional<Expr>& value : setting.values) {
    if (!value) continue;
    const bool is_neutral =
        value->as_int() == 1 && (setting.name == "stride" || setting.name == "groups" || setting.name == "dilation");
    if (is_neutral) return *value;
    const int count = ++counts[py::print(*value)];
    if (!best || count > counts[py::print(*best)]) best = value;
  }
  return best.value();
}

class SettingsWriter {
 public:
  SettingsWriter(Family& family, py::Names names) : family_(&family), names_(std::move(names)) {}

  Constructor run(const Signatures& signatures) {
    Draft& draft = family_->draft;
    for (const Module* child : draft.module->children) attributes_.claim(child->name);
    Exprs fillings(family_->holes.size());
    // What all instances have comes first, so that the optional members can refer to it.
    for (const bool is_optional : {false, true}) {
      for (std::size_t i = 0; i < fillings.size(); ++i) {
        Column values;
        for (const Instance& instance : family_->instances) values.push_back(instance.values[i]);
        if (is_optional == !std::ranges::all_of(values, &std::optional<Expr>::has_value))
          fillings[i] = filling_for(family_->holes[i], std::move(values));
      }
    }
    match(draft.init, draft.module->inputs, draft.forward, signatures, &fillings);
    remove_default_options(draft.init, signatures);
    write_optional_members();
    write_shortcut();
    return finish();
  }

 private:
  Expr filling_for(const Hole& hole, Column values) {
    const std::string first = py::print(hole.value);
    const bool differs =
        std::ranges::any_of(values, [&](const auto& value) { return value && py::print(*value) != first; });
    const bool is_whole = std::ranges::all_of(values, &std::optional<Expr>::has_value);
    if (!differs && (is_whole || !is_width(hole.name))) return hole.value;
    if (const std::optional<Expr> norm = hole.name == "bias" ? norm_instead(values) : std::nullopt)
      return py::unary("not", *norm);
    Setting* setting = find_equal(hole, values, is_whole);
    if (setting != nullptr && setting->name == "padding" && hole.name == "dilation") setting->name = hole.name;
    if (setting == nullptr && !hole.attribute.empty()) {
      if (const std::optional<Expr> derived = derive(hole, values)) return *derived;
    }
    if (setting == nullptr) {
      if (!differs) return hole.value;
      const auto is_positive = [](const std::optional<Expr>& value) { return value && value->as_int() > 0; };
      if (hole.shape >= 0 && std::ranges::all_of(values, is_positive) && open_shapes_.insert(hole.shape).second)
        return -1;
      const bool is_keyword = !is_whole || hole.is_keyword || hole.attribute.empty() ||
                              !(is_width(hole.name) || hole.name == "kernel_size" || hole.name.ends_with("size"));
      setting = &settings_.emplace_back(Setting{std::move(values), hole.name, hole.attribute, is_keyword});
      by_key_[key_of(setting->values)] = setting;
    }
    if (setting->name.starts_with("out_") && hole.name.starts_with("in_")) setting->name.replace(0, 3, "hidden");
    return hole.attribute.empty() ? kept(*setting) : setting->parameter;
  }

  Setting* find_equal(const Hole& hole, const Column& values, bool is_whole) {
    if (const auto found = by_key_.find(key_of(values)); found != by_key_.end()) return found->second;
    for (Setting& setting : recent()) {
      if (!is_whole && is_width(setting.name) == (is_width(hole.name) || hole.name == "groups") &&
          follows(values, setting.values, std::equal_to<>()))
        return &setting;
    }
    return nullptr;
  }

  /// Searching no others keeps the work linear.
  std::ranges::subrange<std::deque<Setting>::iterator> recent() {
    constexpr std::ptrdiff_t kMost = 16;
    return {settings_.end() - std::min(std::ssize(settings_), kMost), settings_.end()};
  }

  /// The first setting of this kind that all instances have.
  static const Setting* named(auto&& settings, std::string_view start) {
    const auto found = std::ranges::find_if(settings, [&](const Setting& each) {
      return each.name.starts_with(start) && std::ranges::all_of(each.values, &std::optional<Expr>::has_value);
    });
    return found == settings.end() ? nullptr : &*found;
  }

  /// Of the module's input and of its output. Either may be null.
  [[nodiscard]] std::pair<const Setting*, const Setting*> widths() const {
    return {named(settings_, "in_"), named(settings_ | std::views::reverse, "out_")};
  }

  /// A shortcut is filled up with the channels that its block adds.
  [[nodiscard]] std::optional<Expr> added_channels(const Column& pads) const {
    const auto [input, output] = widths();
    if (input == nullptr || output == nullptr) return std::nullopt;
    for (std::size_t i = 0; i < pads.size(); ++i) {
      const std::int64_t added =
          output->values[i].value().as_int().value_or(0) - input->values[i].value().as_int().value_or(0);
      if (pads[i] && py::print(pads[i].value()) != py::print(py::tuple({0, 0, 0, 0, 0, added}))) return std::nullopt;
    }
    return py::tuple({0, 0, 0, 0, 0, py::binary(output->parameter, "-", input->parameter)});
  }

  /// Padding is half a kernel, and one width is often a multiple of another.
  std::optional<Expr> derive(const Hole& hole, const Column& values) {
    if (hole.attribute == "pad_channels") return added_channels(values);
    for (const Setting& base : recent()) {
      if (hole.name == "padding" && base.name == "kernel_size" &&
          follows(values, base.values, [](std::int64_t pad, std::int64_t size) { return pad == size / 2; }))
        return py::binary(base.parameter, "//", 2);
      if (hole.name == "padding" && base.name == "stride" &&
          follows(values, base.values,
                  [](std::int64_t pad, std::int64_t stride) { return pad == (stride == 1 ? 1 : 0); }))
        return py::if_else(py::binary(base.parameter, "==", 1), 1, 0);
      if (!is_width(base.name) || !(is_width(hole.name) || hole.name == "groups")) continue;
      for (const int factor : {2, 3, 4, 6, 8, 16}) {
        const auto divides = [&](std::int64_t large, std::int64_t small) {
          return large % factor == 0 && large / factor == small;
        };
        if (follows(values, base.values, divides)) return Expr(factor) * base.parameter;
        if (follows(values, base.values, [&](std::int64_t own, std::int64_t other) { return divides(other, own); }))
          return py::binary(base.parameter, "//", factor);
      }
    }
    return std::nullopt;
  }

  static Expr kept(Setting& setting) {
    if (!setting.attribute) setting.attribute = py::variable();
    return *setting.attribute;
  }

  using Test = std::function<bool(const Instance&)>;

  [[nodiscard]] Column column_of(const Test& holds) const {
    Column values;
    for (const Instance& instance : family_->instances) values.emplace_back(holds(instance));
    return values;
  }

  static Test has(const std::string& member) {
    return [member](const Instance& instance) { return !instance.lacks.contains(member); };
  }

  Expr flag(std::string name, const Test& holds) {
    Column values = column_of(holds);
    Setting*& same = by_key_[key_of(values)];
    if (same == nullptr) same = &settings_.emplace_back(Setting{std::move(values), std::move(name), "", true});
    return same->parameter;
  }

  /// A layer has a bias where the exporter has folded its norm away.
  std::optional<Expr> norm_instead(const Column& biases) {
    for (const Module* child : family_->draft.module->children) {
      if (child->name.find("norm") != std::string::npos &&
          key_of(biases) == key_of(column_of(std::not_fn(has(child->name)))))
        return flag("has_" + child->name, has(child->name));
    }
    return std::nullopt;
  }

  /// A shortcut, or its layer, or padding, often follows from the stride and the widths.
  Expr condition(std::string name, const Test& holds, bool holds_member) {
    const Setting* stride = name == "has_pad_channels" ? nullptr : named(settings_, "stride");
    const auto [input, output] = widths();
    for (const bool by_width : {false, true}) {
      if (by_width ? input == nullptr || output == nullptr : stride == nullptr) continue;
      if (!name.starts_with("has_pad") && name != "has_pool" && name != "has_shortcut" && name != "has_downsample")
        break;
      std::set<bool> agreements;
      for (std::size_t i = 0; i < family_->instances.size(); ++i) {
        const bool keeps_shape = (stride == nullptr || stride->values[i].value().as_int() == 1) &&
                                 (!by_width || input->values[i].value().as_int() == output->values[i].value().as_int());
        agreements.insert(keeps_shape == holds(family_->instances[i]));
      }
      if (agreements.size() > 1) continue;
      const bool is_kept = *agreements.begin();
      const std::string_view relation = is_kept ? "==" : "!=";
      if (!by_width) return py::binary(stride->parameter, relation, 1);
      const Expr test = py::binary(input->parameter, relation, output->parameter);
      return stride == nullptr ? test
                               : py::binary(py::binary(stride->parameter, relation, 1), is_kept ? "and" : "or", test);
    }
    return flag(name == "has_shortcut" && holds_member ? "has_projection" : std::move(name), holds);
  }

  void write_optional_members() {
    for (py::Statement& statement : family_->draft.init) {
      const std::string& name = statement.target.text();
      if (statement.kind != py::Statement::Kind::Assign || std::ranges::all_of(family_->instances, has(name))) continue;
      statement.value = py::if_else(condition("has_" + name, has(name), true), statement.value, py::nn("Identity", {}));
    }
  }

  void write_shortcut() {
    const auto count = std::ranges::count(family_->instances, true, &Instance::has_shortcut);
    if (count == 0) return;
    Expr& result = family_->draft.forward.back().value;
    const Expr& input = family_->draft.module->inputs[0];
    Expr sum = family_->adds_input_first ? input + result : result + input;
    if (const auto rounded = std::ranges::count(family_->instances, true, &Instance::rounds_sum); rounded > 0) {
      const Expr member = py::name("self").attr(kSumRounder);
      Expr rounder = py::name("ops").method("Quantizer");
      if (rounded < std::ssize(family_->instances))
        rounder = py::if_else(condition(rounded == count ? "has_shortcut" : "rounds_sum", &Instance::rounds_sum, false),
                              rounder, py::nn("Identity", {}));
      family_->draft.init.push_back(py::assign(member, rounder));
      sum = member.call({sum});
    }
    if (count == std::ssize(family_->instances)) {
      result = sum;
      return;
    }
    const Expr attribute = py::name("self").attr(attributes_.fresh("has_shortcut", "size"));
    family_->draft.init.push_back(py::assign(attribute, condition("has_shortcut", &Instance::has_shortcut, false)));
    result = py::if_else(attribute, sum, result);
  }

  Constructor finish() {
    std::vector<Setting*> order;
    std::map<std::string, int> counts;
    for (Setting& setting : settings_) ++counts[order.emplace_back(&setting)->name];
    std::ranges::stable_partition(order, [](const Setting* setting) { return !setting->is_keyword; });
    Constructor result{.arguments = std::vector<Exprs>(family_->instances.size())};
    std::unordered_map<const py::Variable*, Expr> kept_as;
    for (Setting* setting : order) {
      // The first input and the last output are the module's own. Other namesakes are called after their members.
      const bool is_own = !names_.is_taken(setting->name) &&
                          (counts[setting->name] == 1 || setting->name.starts_with("in_") || !is_width(setting->name));
      --counts[setting->name];
      std::string name = setting->name;
      if (!(is_own && (counts[name] == 0 || !name.starts_with("hidden"))) && !setting->member.empty() &&
          setting->member != "items")
        name = setting->member + '_' + (is_width(name) ? name.substr(name.find('_') + 1) : name);
      setting->parameter.variable()->name = names_.fresh(name, "size");
      const Expr parameter = py::name(setting->parameter.text());
      if (setting->is_keyword) setting->fallback = fallback_of(*setting);
      result.parameters.push_back({parameter, annotation_of(setting->values), setting->fallback});
      if (setting->attribute) {
        const Expr attribute = py::name("self").attr(attributes_.fresh(parameter.text(), "size"));
        family_->draft.init.push_back(py::assign(attribute, parameter));
        kept_as.emplace(setting->attribute->variable(), attribute);
      }
      for (std::size_t i = 0; i < setting->values.size(); ++i) {
        const std::optional<Expr>& value = setting->values[i];
        if (!setting->is_keyword) result.arguments[i].push_back(*value);
        if (setting->is_keyword && value && py::print(*value) != py::print(*setting->fallback))
          result.arguments[i].push_back(py::kw(parameter.text(), *value));
      }
    }
    py::rewrite(family_->draft.forward, [&](const Expr& part) {
      const auto found = kept_as.find(part.variable());
      return found == kept_as.end() ? std::nullopt : std::optional(found->second);
    });
    return result;
  }

  Family* family_;
  std::set<int> open_shapes_;  ///< Those that have their -1.
  py::Names names_;
  py::Names attributes_ = py::Names::for_attributes();
  std::deque<Setting> settings_;
  std::unordered_map<std::string, Setting*> by_key_;
};

}  // namespace

Constructor write_settings(Family& family, const Signatures& signatures, py::Names names) {
  return SettingsWriter(family, std::move(names)).run(signatures);
}

}  // namespace nnferry::pytorch::modules
