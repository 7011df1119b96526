#include "nnferry/formats/torch/write/modules/variables.h"

#include <algorithm>
#include <cctype>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/modules/crowding.h"
#include "nnferry/formats/torch/write/python/rewrite.h"
#include "nnferry/formats/torch/write/python/tidy.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using Kind = Expr::Kind;
using HintOf = std::function<std::string(const Expr&)>;

/// What to call the result of a module of this name. Empty if the name only tells a kind or a place.
std::string result_of_module(std::string_view attribute) {
  static const std::unordered_map<std::string_view, std::string_view> kResults{{"q", "query"},
                                                                               {"k", "key"},
                                                                               {"v", "value"},
                                                                               {"wq", "query"},
                                                                               {"wk", "key"},
                                                                               {"wv", "value"},
                                                                               {"c_attn", "qkv"},
                                                                               {"wte", "hidden"},
                                                                               {"embed", "hidden"},
                                                                               {"embedding", "hidden"},
                                                                               {"embeddings", "hidden"},
                                                                               {"c_fc", ""},
                                                                               {"wpe", "positions"},
                                                                               {"embed_tokens", "hidden"},
                                                                               {"dense", ""},
                                                                               {"linear", ""},
                                                                               {"fc", ""},
                                                                               {"bn", ""},
                                                                               {"ln", ""},
                                                                               {"layer", ""},
                                                                               {"layers", ""},
                                                                               {"block", ""},
                                                                               {"blocks", ""},
                                                                               {"proj", ""},
                                                                               {"self", ""},
                                                                               {"o", ""},
                                                                               {"stem", ""},
                                                                               {"reduce", ""},
                                                                               {"expand", ""},
                                                                               {"project", ""},
                                                                               {"stages", ""},
                                                                               {"downsample", "shortcut"}};
  std::string name;
  for (const char c : attribute) name += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name.starts_with("to_")) name.erase(0, 3);
  if (name.ends_with("_proj") || name.ends_with("_lin")) name.erase(name.rfind('_'));
  if (const auto found = kResults.find(name); found != kResults.end()) return std::string(found->second);
  const auto holds = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  constexpr std::size_t kLongest = 20;
  const bool has_digit = name.find_first_of("0123456789") != std::string::npos;
  return has_digit || holds("norm") || holds("conv") || holds("quantize") || name.size() > kLongest ? "" : name;
}

/// A name for the value of `expr`: that of the result of a telling function, or else that of what it is made from.
/// `hint_of` is asked about variables and about the modules that are called.
std::string describe(const Expr& expr, const HintOf& hint_of) {
  static const std::unordered_map<std::string_view, std::string_view> kResults{
      {"scaled_dot_product_attention", "context"}, {"cos", "cos"}, {"sin", "sin"}, {"arange", "positions"}};
  const py::Exprs& parts = expr.children();
  switch (expr.kind()) {
    case Kind::Variable: return hint_of(expr);
    case Kind::Call: {
      // `self.table.gather` is no module.
      if (py::member_name(parts[0])) return parts[0].children()[0].kind() == Kind::Attribute ? "" : hint_of(parts[0]);
      if (const auto found = kResults.find(py::callee_name(expr)); found != kResults.end())
        return std::string(found->second);
      if (parts[0].kind() != Kind::Attribute) return "";
      if (parts[0].children()[0].kind() != Kind::Name) return describe(parts[0].children()[0], hint_of);
      return parts.size() > 1 ? describe(parts[1], hint_of) : "";
    }
    case Kind::Binary:
      if (expr.text() == "&" || expr.text() == "|") return describe(parts[1], hint_of);
      // A residual sum goes on from its variable.
      if (expr.text() == "+" && parts[0].kind() == Kind::Call && parts[1].variable() != nullptr)
        return parts[1].variable()->hint == "residual" ? "" : hint_of(parts[1]);
      return std::string_view("+-*/").find(expr.text()) != std::string_view::npos ? describe(parts[0], hint_of) : "";
    case Kind::Subscript: return describe(parts[0], hint_of);
    default: return "";
  }
}

/// The variable that `expr` only reshapes or cuts, if any.
py::Variable* viewed(const Expr& expr) {
  const Expr* part = &expr;
  while (part->kind() == Kind::Call || part->kind() == Kind::Attribute || part->kind() == Kind::Subscript) {
    if (part->kind() == Kind::Call && part->children()[0].kind() != Kind::Attribute) return nullptr;
    part = part->children().data();
  }
  return part->variable();
}

/// Names the operands of attention and of suppression, and what only they are made from.
void name_operands(const py::Block& body) {
  std::unordered_set<const py::Variable*> named;
  const auto suggest = [&](py::Variable* variable, const std::string& hint) {
    if (variable == nullptr || !variable->hint.empty() || variable->reads != 1 || variable->writes != 1) return;
    variable->hint = hint;
    named.insert(variable);
  };
  for (auto statement = body.rbegin(); statement != body.rend(); ++statement) {
    if (named.contains(statement->target.variable()))
      suggest(viewed(statement->value), statement->target.variable()->hint);
    statement->value.walk([&](const Expr& part) {
      if (py::callee_name(part) == "non_max_suppression" && part.children().size() > 2) {
        suggest(viewed(part.children()[1]), "boxes");
        suggest(viewed(part.children()[2]), "scores");
      }
      // A module or a user's function may have this name too, and fewer arguments.
      if (py::callee_name(part) != "scaled_dot_product_attention" || part.children().size() < 4) return;
      for (std::size_t slot = 0; const char* hint : {"query", "key", "value"})
        suggest(viewed(part.children()[++slot]), hint);
    });
  }
}

/// Names the results that are kept for later after their modules, and lets what replaces one keep its name.
void suggest_names(const py::Block& body) {
  std::unordered_map<const py::Variable*, const py::Statement*> last_readers;
  for (const py::Statement& statement : body) {
    const auto note = [&](const Expr& part) {
      if (part.variable() != nullptr) last_readers[part.variable()] = &statement;
    };
    statement.value.walk(note);
    py::walk(statement.body, [&](const py::Statement& inner) { inner.value.walk(note); });
  }
  for (const py::Statement& statement : body) {
    py::Variable* target = statement.target.variable();
    if (statement.kind != py::Statement::Kind::Assign || target == nullptr || !target->holds_memory) continue;
    if (!target->hint.empty()) continue;
    const bool is_kept = last_readers[target] > &statement + 1 && target->writes == 1;
    target->hint = describe(statement.value, [&](const Expr& source) {
      const py::Variable* variable = source.variable();
      if (variable == nullptr) return is_kept ? result_of_module(source.text()) : std::string();
      return variable->holds_memory && last_readers[variable] == &statement ? variable->hint : std::string();
    });
  }
}

bool is_only_added(const py::Block& body, const Expr& variable) {
  int sums = 0;
  py::walk(body, [&](const py::Statement& statement) {
    statement.value.walk([&](const Expr& part) {
      if (part.kind() == Kind::Binary && part.text() == "+")
        sums += static_cast<int>(std::ranges::count(part.children(), variable.variable(), &Expr::variable));
    });
  });
  return sums == 1 && variable.variable()->reads == 1;
}

}  // namespace

Expr result_annotation(const py::Exprs& results) {
  constexpr std::size_t kMostListed = 4;
  if (results.size() == 1) return results[0];
  const bool is_uniform = results.size() > kMostListed &&
                          std::ranges::all_of(results, [](const Expr& each) { return each.text() == "Tensor"; });
  return py::name("tuple")[py::tuple(is_uniform ? py::Exprs{results[0], py::ellipsis()} : results)];
}

void name_levels(Tree& tree) {
  for (const Module& module : tree.modules) {
    if (!tree.is_inferred || module.outputs.size() < 2 || (module.type != "Backbone" && module.type != "Neck"))
      continue;
    for (int number = 0; const Expr& output : module.outputs) {
      if (output.variable()->holds_memory)
        output.variable()->hint = (module.type == "Neck" ? "level" : "features") + std::to_string(++number);
    }
  }
}

Variables::Variables(const Tree& tree, Strings output_names) : tree_(&tree), output_names_(std::move(output_names)) {
  const std::unordered_set<const py::Variable*> data = tree.data_variables();
  for (const Unit& unit : tree.units) {
    const py::Statement& statement = unit.statements[0];
    statement.value.walk([&](const Expr& part) {
      if (part.kind() == Kind::Keyword && part.text() == "attn_mask" && part.children()[0].variable() != nullptr)
        roles_[part.children()[0].variable()] = "mask";
    });
    const py::Variable* target = statement.target.variable();
    if (!unit.is_assignment() || target == nullptr || !target->holds_memory || data.contains(target)) continue;
    std::string hint = describe(statement.value, [this](const Expr& source) {
      const bool is_mask = source.variable() != nullptr && source.text().find("mask") != std::string::npos;
      return is_mask ? std::string("mask") : role(source);
    });
    const auto is_mask = [&](const Expr& each) { return role(each) == "mask"; };
    const Type* type = tree.facts->of(statement.target).type;
    if ((type != nullptr && type->dtype == DType::Bool) ||
        (!unit.reads.empty() && std::ranges::all_of(unit.reads, is_mask)))
      hint = "mask";
    if (!hint.empty() && hint != "context") roles_[target] = std::move(hint);
  }
}

std::string Variables::role(const Expr& variable) const {
  const auto found = roles_.find(variable.variable());
  return found == roles_.end() ? "" : found->second;
}

Expr Variables::annotation(const Expr& variable) const {
  const Facts& facts = *tree_->facts;
  const py::Variable& own = *variable.variable();
  if (const auto found = tree_->annotations.find(&own); found != tree_->annotations.end()) return found->second;
  if (facts.of(variable).type != nullptr) return pytorch::annotation(*facts.of(variable).type);
  if (own.holds_memory) return py::name("Tensor");
  if (facts.of(variable).size) return py::name("int");
  return own.hint == "dtype" || own.hint == "device" ? py::name("torch").attr(own.hint) : py::name("Any");
}

py::Statement Variables::forward(const Module& module, py::Block body, py::Names names, bool is_shared) const {
  const bool is_root = module.parent == nullptr;
  std::unordered_map<const py::Variable*, Expr> own;
  const auto as_own = [&](const Expr& part) -> std::optional<Expr> {
    const py::Variable* variable = part.variable();
    if (variable == nullptr) return std::nullopt;
    const auto [entry, is_new] = own.try_emplace(variable);
    if (is_new) {
      const std::string& given = variable->name.empty() ? variable->hint : variable->name;
      entry->second = py::variable(given.empty() ? role(part) : given, variable->holds_memory);
      if (is_root && !variable->name.empty()) *entry->second.variable() = {.name = variable->name};
    }
    return entry->second;
  };
  py::Statement method{
      .kind = py::Statement::Kind::Function, .target = py::name("forward"), .parameters = {{py::name("self")}}};
  py::Exprs parameters;
  for (const Expr& input : module.inputs) {
    parameters.push_back(py::rewritten(input, as_own));
    method.parameters.push_back({parameters.back(), annotation(input)});
  }
  py::rewrite(body, as_own);
  py::remove_unused(body);
  if (is_shared && !parameters.empty() && parameters[0].variable()->holds_memory) parameters[0].variable()->hint = "";
  if (!is_root && parameters.size() > 1 && parameters[1].variable()->hint.empty() && is_only_added(body, parameters[1]))
    parameters[1].variable()->hint = "residual";
  py::inline_temporaries(body);
  name_operands(body);
  suggest_names(body);
  if (is_root) name_outputs(body, output_names_);
  name_crowded_variables(body, is_root ? py::Exprs{} : parameters);
  py::name_variables(body, names, is_root ? py::Exprs{} : parameters);
  method.body = std::move(body);

  py::Exprs results;
  for (const Expr& output : module.outputs) results.push_back(annotation(output));
  method.value = result_annotation(results);
  return method;
}

}  // namespace nnferry::pytorch::modules
