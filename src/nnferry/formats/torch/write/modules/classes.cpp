#include "nnferry/formats/torch/write/modules/classes.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "nnferry/formats/torch/write/modules/pattern.h"
#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using py::Exprs;
using Kind = py::Statement::Kind;

/// `SelfAttn` for `self_attn1`.
std::string camel_case(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789_") + 1);
  std::string text;
  for (bool starts_word = true; const char c : name) {
    if (c != '_') text += starts_word ? static_cast<char>(std::toupper(static_cast<unsigned char>(c))) : c;
    starts_word = c == '_';
  }
  return text;
}

std::string class_hint(const Module& module) {
  if (!module.type.empty()) return module.type;
  if (!module.index) {
    if (module.name == "self") return "Self" + camel_case(module.parent->name);
    if (module.name == "model") return "Network";
    const std::string name = camel_case(module.name);
    return name == "Model" ? "Block" : name;
  }
  const std::string& list = module.parent->name;
  if (list == "layer" || list == "layers") return "Layer";
  return list == "stages" ? "Stage" : "Block";
}

/// The items, with those that repeat, singly or in turn, as comprehensions.
Exprs abbreviate(const Exprs& items) {
  constexpr std::size_t kLongestPeriod = 8;
  Strings texts;
  for (const Expr& item : items) texts.push_back(py::print(item));
  Exprs result;
  for (std::size_t i = 0; i < items.size();) {
    std::size_t period = 1;
    std::size_t count = 1;
    for (std::size_t trial = 1; trial <= kLongestPeriod; ++trial) {
      std::size_t end = i + trial;
      while (end < items.size() && texts[end] == texts[end - trial]) ++end;
      const std::size_t times = (end - i) / trial;
      if (times > 1 && times * trial > count * period) std::tie(period, count) = std::pair(trial, times);
    }
    const auto first = items.begin() + static_cast<std::ptrdiff_t>(i);
    const auto repeated = [&](const Expr& each) {
      return py::each_of(each, py::name("_"), py::builtin("range", {count}));
    };
    if (count == 1) {
      result.push_back(*first);
    } else if (period == 1) {
      result.push_back(py::star(py::list({repeated(*first)})));
    } else {
      const Expr turn = py::tuple({first, first + static_cast<std::ptrdiff_t>(period)});
      result.push_back(py::star(py::list({py::each_of(repeated(py::name("layer")), py::name("layer"), turn)})));
    }
    i += count * period;
  }
  return result;
}

/// A module's code, in which references start at the module itself.
struct Draft {
  Module* module;
  py::Block init;
  py::Block forward;
  std::vector<Hole> holes;
};

/// A constructor's parameter, and the first hole that it fills.
struct Setting {
  std::size_t hole;
  std::string name;
  std::optional<Expr> attribute;  ///< That keeps it for `forward`.
};

class ClassWriter {
 public:
  ClassWriter(Tree& tree, const Variables& variables, const py::Names& locals, py::Names class_names)
      : tree_(&tree),
        variables_(&variables),
        locals_(&locals),
        class_names_(std::move(class_names)),
        constructors_(tree.modules.size()) {}

  /// Inner classes come first: whether two modules are of one class depends on the classes of theirs.
  py::Block write_inner() {
    std::vector<std::size_t> heights(tree_->modules.size());
    std::map<std::size_t, std::vector<Module*>> levels;
    for (auto module = tree_->modules.rbegin(); module->parent != nullptr; ++module) {
      if (module->children.empty() && module->items.empty() && module->body.empty()) continue;
      if (!module->is_list) levels[heights[module->id]++].push_back(&*module);
      heights[module->parent->id] = std::max(heights[module->parent->id], heights[module->id]);
    }
    py::Block classes;
    for (auto& [height, modules] : levels) {
      std::ranges::reverse(modules);
      for (std::vector<Draft>& drafts : sort_into_classes(modules)) classes.push_back(write_class(drafts));
    }
    return classes;
  }

  Draft draft(Module& module) {
    Draft result{.module = &module, .forward = std::move(module.body)};
    result.init.push_back(py::evaluate(py::builtin("super", {}).method("__init__", items_of(module))));
    for (const Module* child : module.children) {
      result.init.push_back(child->member != nullptr ? child->member->declaration(child->name)
                                                     : py::assign(py::name("self").attr(child->name), make(*child)));
    }
    py::rewrite(result.forward, [&](const Expr& part) {
      const Module* target = tree_->referred(part);
      return target != nullptr ? std::optional(path_to(*target, module, py::name("self"))) : std::nullopt;
    });
    return result;
  }

  static Expr base_of(const Module& module) {
    const auto is_table = [](const Module* each) { return each->member != nullptr && each->member->is_fixed_table(); };
    return base_class(std::ranges::any_of(module.children, is_table), !module.items.empty());
  }

 private:
  Exprs items_of(const Module& module) {
    Exprs items;
    for (const Module* item : module.items) items.push_back(item != nullptr ? make(*item) : py::nn("Identity", {}));
    return abbreviate(items);
  }

  Expr make(const Module& module) {
    if (module.member != nullptr) return module.member->value;
    if (!module.is_list) return constructors_[module.id];
    const Exprs items = items_of(module);
    if (module.is_sequential) return py::nn("Sequential", items);
    const bool is_one_run = items.size() == 1 && items[0].kind() == Expr::Kind::Starred;
    return py::nn("ModuleList", {is_one_run ? items[0].children()[0] : py::list(items)});
  }

  std::vector<std::vector<Draft>> sort_into_classes(const std::vector<Module*>& modules) {
    std::vector<std::vector<Draft>> classes;
    std::unordered_map<std::string, std::size_t> by_pattern;
    for (Module* module : modules) {
      Draft each = draft(*module);
      add_default_options(each.init);
      Pattern pattern = match(each.init, module->inputs, each.forward, signatures_);
      pattern.text += module->type;
      const auto [entry, is_new] = by_pattern.try_emplace(std::move(pattern.text), classes.size());
      if (is_new) classes.emplace_back();
      classes[entry->second].push_back(is_new ? std::move(each) : Draft{module});
      classes[entry->second].back().holes = std::move(pattern.holes);
    }
    // The plainest of several with one name gets that name.
    std::unordered_map<std::string, std::size_t> firsts;
    for (const std::vector<Draft>& drafts : classes) firsts.try_emplace(class_hint(*drafts[0].module), firsts.size());
    std::ranges::stable_sort(classes, {}, [&](const std::vector<Draft>& drafts) {
      return std::pair(firsts[class_hint(*drafts[0].module)], drafts[0].module->children.size());
    });
    return classes;
  }

  /// A second class of one name is called after a child that the first lacks, or else numbered.
  std::string class_name(const Module& module) {
    const std::string hint = class_hint(module);
    auto& [first, count] = namesakes_.try_emplace(hint, &module, 0).first->second;
    if (++count == 1) return class_names_.fresh(hint, "Block");
    const auto is_extra = [first = first](const Module* child) {
      return !child->is_invented && !first->by_name.contains(child->name);
    };
    const auto extra = std::ranges::find_if(module.children, is_extra);
    const bool extends = extra != module.children.end() && module.children.size() == first->children.size() + 1;
    return class_names_.fresh(hint + (extends ? "With" + camel_case((*extra)->name) : std::to_string(count)), "Block");
  }

  /// One for each set of holes that differ between the modules in the same way. `chosen` gets each hole's.
  std::vector<Setting> find_settings(const std::vector<Draft>& drafts,
                                     std::vector<std::optional<std::size_t>>& chosen) const {
    const std::vector<Hole>& holes = drafts[0].holes;
    std::vector<Setting> settings;
    std::unordered_map<std::string, std::size_t> by_values;
    for (std::size_t i = 0; i < holes.size() && drafts.size() > 1; ++i) {
      const std::string first = py::print(holes[i].value);
      std::string values;
      bool differs = false;
      for (const Draft& each : drafts) {
        const std::string value = py::print(each.holes[i].value);
        differs = differs || value != first;
        values += value + ';';
      }
      if (!differs) continue;
      const auto [entry, is_new] = by_values.try_emplace(std::move(values), settings.size());
      if (is_new) settings.push_back({i, holes[i].name});
      std::string& name = settings[entry->second].name;
      if (name.starts_with("out_") && holes[i].name.starts_with("in_")) name.replace(0, 3, "hidden");
      chosen[i] = entry->second;
    }
    py::Names names = *locals_;
    for (Setting& setting : settings) {
      const std::string& attribute = holes[setting.hole].attribute;
      const bool is_prefixed = names.is_taken(setting.name) && !attribute.empty() && attribute != "items";
      setting.name = names.fresh(is_prefixed ? attribute + '_' + setting.name : setting.name, "size");
    }
    return settings;
  }

  static Expr annotation_of(const std::vector<Draft>& drafts, std::size_t hole) {
    const auto count = [&](const auto& test) {
      return std::ranges::count_if(drafts, [&](const Draft& each) { return test(each.holes[hole].value); });
    };
    const auto integers = count([](const Expr& value) { return value.as_int().has_value(); });
    const auto tuples = count([](const Expr& value) { return value.kind() == Expr::Kind::Tuple; });
    Expr number = py::name(integers + tuples == std::ssize(drafts) ? "int" : "float");
    const Expr sizes = py::name("tuple")[py::tuple({py::name("int"), py::ellipsis()})];
    if (tuples == 0) return number;
    return tuples == std::ssize(drafts) ? sizes : py::binary(number, "|", sizes);
  }

  /// Writes the settings into the holes of the first draft.
  void fill(Draft& first, std::vector<Setting>& settings, const std::vector<std::optional<std::size_t>>& chosen) const {
    py::Names attributes = py::Names::for_attributes();
    for (const Module* child : first.module->children) attributes.claim(child->name);
    Exprs fillings;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      Setting* setting = chosen[i] ? &settings[*chosen[i]] : nullptr;
      if (setting == nullptr || !first.holes[i].attribute.empty()) {
        fillings.push_back(setting == nullptr ? first.holes[i].value : py::name(setting->name));
        continue;
      }
      if (!setting->attribute) setting->attribute = py::name("self").attr(attributes.fresh(setting->name, "size"));
      fillings.push_back(setting->attribute.value());
    }
    match(first.init, first.module->inputs, first.forward, signatures_, &fillings);
    remove_default_options(first.init);
    for (const Setting& setting : settings) {
      if (setting.attribute) first.init.push_back(py::assign(*setting.attribute, py::name(setting.name)));
    }
  }

  py::Statement write_class(std::vector<Draft>& drafts) {
    Draft& first = drafts[0];
    std::vector<std::optional<std::size_t>> chosen(first.holes.size());
    std::vector<Setting> settings = find_settings(drafts, chosen);
    fill(first, settings, chosen);
    const auto is_keyword = [&](const Setting& each) {
      return first.holes[each.hole].is_keyword || first.holes[each.hole].attribute.empty() || each.name == "depth";
    };
    std::ranges::stable_partition(settings, std::not_fn(is_keyword));

    const std::string name = class_name(*first.module);
    py::Statement init{.kind = Kind::Function, .target = py::name("__init__"), .parameters = {{py::name("self")}}};
    for (const Setting& setting : settings) {
      init.parameters.push_back({py::name(setting.name), annotation_of(drafts, setting.hole)});
      signatures_[name].push_back(setting.name);
    }
    for (const Draft& each : drafts) {
      Exprs arguments;
      for (const Setting& setting : settings) {
        const Expr& value = each.holes[setting.hole].value;
        arguments.push_back(is_keyword(setting) ? py::kw(setting.name, value) : value);
      }
      constructors_[each.module->id] = py::name(name).call(arguments);
    }
    py::Block methods;
    init.body = std::move(first.init);
    if (init.body.size() > 1 || !first.module->items.empty()) methods.push_back(std::move(init));
    if (!first.forward.empty())
      methods.push_back(variables_->forward(*first.module, std::move(first.forward), *locals_, drafts.size() > 1));
    return {Kind::Class, py::name(name), base_of(*first.module), std::move(methods)};
  }

  Tree* tree_;
  const Variables* variables_;
  const py::Names* locals_;
  py::Names class_names_;
  Signatures signatures_ = layer_signatures();
  Exprs constructors_;  ///< Of each module that has a class.
  std::unordered_map<std::string, std::pair<const Module*, int>> namesakes_;
};

}  // namespace

void write_classes(Tree& tree, const Variables& variables, const py::Names& locals, const py::Names& root_names,
                   Program& program) {
  ClassWriter writer(tree, variables, locals, root_names);
  program.classes = writer.write_inner();
  Draft root = writer.draft(tree.root());
  program.base = ClassWriter::base_of(tree.root());
  program.init = std::move(root.init);
  py::Statement forward = variables.forward(tree.root(), std::move(root.forward), root_names, false);
  program.forward.body = std::move(forward.body);
}

}  // namespace nnferry::pytorch::modules
