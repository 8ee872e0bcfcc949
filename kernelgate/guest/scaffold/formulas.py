"""Printing sympy's expressions over sizes as a person would write them."""

import sympy  # type: ignore[import-untyped]
from torch.utils._sympy.printers import PythonPrinter

from kernelgate.guest.scaffold.expressions import literal, tidy


class Formulas(PythonPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.texts: dict[sympy.Expr, str] = {}  # by symbol
        self.products: dict[sympy.Expr, str] = {}  # those that have a name

    def text(self, expression: sympy.Basic) -> str:
        return tidy(self.doprint(expression))

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return f"({self.texts[symbol]})"

    def _print_Float(self, number: sympy.Float) -> str:
        return f"({literal(float(number))})"

    def _print_Max(self, expression: sympy.Expr) -> str:
        return f"max({', '.join(map(self._print, expression.args))})"

    def _print_Min(self, expression: sympy.Expr) -> str:
        return f"min({', '.join(map(self._print, expression.args))})"

    def _print_Add(self, expression: sympy.Expr, order: str | None = None) -> str:
        if not expression.is_integer:
            return str(super()._print_Add(expression, order))
        terms = sorted(expression.args, key=lambda term: (term.could_extract_minus_sign(), term.is_number))
        signed = [("-", -term) if term.could_extract_minus_sign() else ("+", term) for term in terms]
        return "".join(f"{sign}({self._print(term)})" for sign, term in signed).removeprefix("+")

    def _print_Mul(self, expression: sympy.Expr) -> str:
        names = []
        for product in sorted(self.products, key=lambda product: -len(product.free_symbols)):
            if expression.is_integer and (rest := expression / product).as_numer_denom()[1] == 1:
                names.append(self.products[product])
                expression = rest
        factors = [f"({self._print(factor)})" for factor in sympy.Mul.make_args(expression) if factor != 1]
        return " * ".join(factors + names)
