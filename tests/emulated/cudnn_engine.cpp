// The engine of the stand-in for cuDNN's graph API. It takes only the patterns of attention, and
// runs their operations one by one, for one head at a time.
#include <set>

#include "tests/emulated/cudnn_graph.h"
#include "tests/emulated/products.h"

namespace weft::emulated {
namespace {

struct GraphTensor {
  explicit GraphTensor(const GraphNode& node)
      : id(node.one<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        type(node.one<int>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
        sizes(node.all<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(node.all<Index>(CUDNN_ATTR_TENSOR_STRIDES)),
        alignment(node.one<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
        is_virtual(node.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
        is_by_value(node.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {}

  Numbers numbers() const { return {.bf16 = type == CUDNN_DATA_BFLOAT16}; }
  Index at(Index head, Index row, Index column) const {
    return head / sizes[1] * strides[0] + head % sizes[1] * strides[1] + row * strides[2] +
           column * strides[3];
  }

  Index id;
  int type;
  std::vector<Index> sizes;
  std::vector<Index> strides;
  Index alignment;
  bool is_virtual;
  bool is_by_value;
};

struct Operation {
  /// '@' is a matmul and 'T' a reshape; 'M' and 'S' reduce to the maximum and the sum.
  char code;
  std::vector<GraphTensor> inputs;
  GraphTensor out;
  Index axis = 0;
};

Operation pointwise_of(const GraphNode& node) {
  static const std::map<int, std::pair<char, std::size_t>> modes{
      {CUDNN_POINTWISE_ADD, {'+', 2}},          {CUDNN_POINTWISE_SUB, {'-', 2}},
      {CUDNN_POINTWISE_MUL, {'*', 2}},          {CUDNN_POINTWISE_DIV, {'/', 2}},
      {CUDNN_POINTWISE_EXP, {'e', 1}},          {CUDNN_POINTWISE_LOG, {'l', 1}},
      {CUDNN_POINTWISE_GEN_INDEX, {'i', 1}},    {CUDNN_POINTWISE_CMP_GE, {'>', 2}},
      {CUDNN_POINTWISE_BINARY_SELECT, {'?', 3}}};
  const GraphNode& function = node.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  const auto mode = modes.find(function.one<int>(CUDNN_ATTR_POINTWISE_MODE));
  require(mode != modes.end(), "the pointwise mode is not emulated");
  require(function.has(CUDNN_ATTR_POINTWISE_MATH_PREC), "a function needs a compute type");
  Operation op{
      mode->second.first, {}, GraphTensor(node.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC))};
  for (const int port : {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                         CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
    require(node.has(port) == (op.inputs.size() < mode->second.second),
            "the mode takes another number of inputs");
    if (node.has(port)) op.inputs.emplace_back(node.part(port));
  }
  if (op.code == 'i') op.axis = function.one<Index>(CUDNN_ATTR_POINTWISE_AXIS);
  return op;
}

Operation operation_of(const GraphNode& node) {
  const auto tensor = [&](int port) { return GraphTensor(node.part(port)); };
  if (node.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
    require(node.part(CUDNN_ATTR_OPERATION_MATMUL_DESC).one<int>(CUDNN_ATTR_MATMUL_COMP_TYPE) ==
                CUDNN_DATA_FLOAT,
            "a matmul must compute in f32");
    return {'@',
            {tensor(CUDNN_ATTR_OPERATION_MATMUL_ADESC), tensor(CUDNN_ATTR_OPERATION_MATMUL_BDESC)},
            tensor(CUDNN_ATTR_OPERATION_MATMUL_CDESC)};
  }
  if (node.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    const int which =
        node.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).one<int>(CUDNN_ATTR_REDUCTION_OPERATOR);
    require(which == CUDNN_REDUCE_TENSOR_MAX || which == CUDNN_REDUCE_TENSOR_ADD,
            "only the maximum and the sum are emulated");
    return {which == CUDNN_REDUCE_TENSOR_MAX ? 'M' : 'S',
            {tensor(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)},
            tensor(CUDNN_ATTR_OPERATION_REDUCTION_YDESC)};
  }
  if (node.kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
    return {'T',
            {tensor(CUDNN_ATTR_OPERATION_RESHAPE_XDESC)},
            tensor(CUDNN_ATTR_OPERATION_RESHAPE_YDESC)};
  }
  return pointwise_of(node);
}

std::vector<Operation> operations_of(const GraphNode& graph) {
  std::vector<Operation> operations;
  for (const GraphNode& node : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    operations.push_back(operation_of(node));
  return operations;
}

/// Those that are not virtual.
std::vector<GraphTensor> bound_tensors(const std::vector<Operation>& operations) {
  std::vector<GraphTensor> tensors;
  for (const Operation& op : operations) {
    tensors.insert(tensors.end(), op.inputs.begin(), op.inputs.end());
    tensors.push_back(op.out);
  }
  std::erase_if(tensors, [](const GraphTensor& x) { return x.is_virtual; });
  return tensors;
}

/// One head of a tensor, which broadcasts.
struct Head {
  Index rows = 1;
  Index columns = 1;
  std::vector<float> values;

  float operator()(Index i, Index j) const {
    return values[(rows == 1 ? 0 : i) * columns + (columns == 1 ? 0 : j)];
  }
};

float element(const Operation& op, const std::vector<const Head*>& in, Index i, Index j) {
  const Head& a = *in.front();
  const Head& b = *in[std::min<std::size_t>(1, in.size() - 1)];
  double total = op.code == 'M' ? -HUGE_VAL : 0;
  switch (op.code) {
    case '+': return a(i, j) + b(i, j);
    case '-': return a(i, j) - b(i, j);
    case '*': return a(i, j) * b(i, j);
    case '/': return a(i, j) / b(i, j);
    case 'e': return std::exp(a(i, j));
    case 'l': return std::log(a(i, j));
    case 'i': return static_cast<float>(op.axis == 2 ? i : j);
    case '>': return a(i, j) >= b(i, j) ? 1 : 0;
    case '?': return (*in[2])(i, j) != 0 ? a(i, j) : b(i, j);
    case 'T': return a(j, i);
    default:
      for (Index l = 0; l < a.columns; ++l)
        total = op.code == 'M' ? std::max<double>(total, a(i, l)) : total + a(i, l);
      return static_cast<float>(total);
  }
}

Head evaluate(const Operation& op, const std::vector<const Head*>& in) {
  Head out{op.out.sizes[2], op.out.sizes[3], std::vector<float>(op.out.sizes[2] * op.out.sizes[3])};
  if (op.code == '@') {  // Tensor cores take bf16, whatever a virtual tensor's type.
    const auto rounded = [](const Head* x) {
      return [x](Index i, Index j) { return float{BFloat16((*x)(i, j))}; };
    };
    multiply(out.rows, out.columns, in[0]->columns, rounded(in[0]), rounded(in[1]),
             [&](Index i, Index j, double sum) {
               out.values[i * out.columns + j] = static_cast<float>(sum);
             });
    return out;
  }
  for (Index i = 0; i < out.rows; ++i)
    for (Index j = 0; j < out.columns; ++j) out.values[i * out.columns + j] = element(op, in, i, j);
  return out;
}

void run_head(const std::vector<Operation>& operations, const std::map<Index, void*>& bound,
              std::map<Index, Head> known, Index head, double error) {
  for (const Operation& op : operations) {
    std::vector<const Head*> inputs;
    for (const GraphTensor& x : op.inputs) {
      const auto [entry, is_new] = known.try_emplace(x.id, Head{x.sizes[2], x.sizes[3], {}});
      for (Index i = 0; is_new && i < x.sizes[2] * x.sizes[3]; ++i) {
        entry->second.values.push_back(static_cast<float>(
            x.numbers().load(bound.at(x.id), x.at(head, i / x.sizes[3], i % x.sizes[3]))));
      }
      inputs.push_back(&entry->second);
    }
    const Head& out = known[op.out.id] = evaluate(op, inputs);
    for (Index i = 0; !op.out.is_virtual && i < std::ssize(out.values); ++i) {
      op.out.numbers().store(bound.at(op.out.id), op.out.at(head, i / out.columns, i % out.columns),
                             out.values[i] * error);
    }
  }
}

}  // namespace

void check_operation(const GraphNode& operation) {
  const Operation op = operation_of(operation);
  const GraphTensor& x = op.inputs[0];
  std::vector<Index> expected = x.sizes;
  if (op.code == '@') {
    const std::vector<Index>& other = op.inputs[1].sizes;
    require(other[0] == x.sizes[0] && other[1] == x.sizes[1] && other[2] == x.sizes[3],
            "a matmul's factors do not fit");
    expected[3] = other[3];
  } else if (op.code == 'T') {
    require(op.out.strides[2] == x.strides[3] && op.out.strides[3] == x.strides[2],
            "only a reshape that transposes is emulated");
    std::swap(expected[2], expected[3]);
  } else if (op.code == 'M' || op.code == 'S') {
    expected[3] = 1;
  } else {
    for (const GraphTensor& input : op.inputs) {
      for (int dim = 0; dim < 4; ++dim)
        require(input.sizes[dim] == 1 || input.sizes[dim] == x.sizes[dim],
                "an input does not broadcast");
    }
  }
  require(op.out.sizes == expected, "an operation's result has the wrong sizes");
}

const char* why_unsupported(const GraphNode& graph) {
  // Forward and backward, each without and with a causal mask.
  static const std::set<std::string> patterns{"@*M-eSl+/@", "@*ii>?M-eSl+/@", "*S*@*-eT@@-**T@T@",
                                              "*S*@*-ii>?eT@@-**T@T@"};
  const std::vector<Operation> operations = operations_of(graph);
  std::string pattern;
  for (const Operation& op : operations) pattern += op.code;
  if (!patterns.contains(pattern)) return "the graph matches no pattern";
  for (const GraphTensor& x : bound_tensors(operations)) {
    if (x.is_by_value) continue;
    if (x.type == CUDNN_DATA_FLOAT) {
      const std::vector dense{x.sizes[1] * x.sizes[2], x.sizes[2], Index{1}, Index{1}};
      if (x.sizes[3] != 1 || x.strides != dense) return "only the rows' statistics can be f32";
      continue;
    }
    const int width = x.strides[3] == 1 ? 3 : 2;
    if (x.type != CUDNN_DATA_BFLOAT16 || x.strides[width] != 1 || x.sizes[width] % 8 != 0 ||
        x.sizes[width] > 128)
      return "a head must be contiguous bf16, and a multiple of 8 wide, up to 128";
    if (x.alignment < 16 || (x.strides[0] | x.strides[1] | x.strides[5 - width]) % 8 != 0)
      return "every row must be aligned to 16 bytes";
  }
  return nullptr;
}

std::function<void()> graph_work(const GraphNode& graph, const std::map<Index, void*>& bound,
                                 double error) {
  const std::vector<Operation> operations = operations_of(graph);
  std::map<Index, Head> scalars;  // they are read from the host now
  for (const GraphTensor& x : bound_tensors(operations)) {
    require(bound.contains(x.id), "a tensor that is not virtual has no pointer");
    if (x.is_by_value) {
      scalars[x.id].values = {*static_cast<const float*>(bound.at(x.id))};
    } else {
      const Index last = x.at(x.sizes[0] * x.sizes[1] - 1, x.sizes[2] - 1, x.sizes[3] - 1);
      require_device_memory(bound.at(x.id), x.numbers().bytes(last + 1), x.alignment);
    }
  }
  return [=] {
    const std::vector<Index>& sizes = operations.back().out.sizes;
    for (Index head = 0; head < sizes[0] * sizes[1]; ++head)
      run_head(operations, bound, scalars, head, error);
  };
}

}  // namespace weft::emulated
