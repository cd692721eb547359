//go:build compat

package api

import (
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// exportedPrefix starts each public name in a flat package. apidiff compares
// only the names that start with a capital letter.
const exportedPrefix = "Exported·"

// flatten copies all that a module exports into one package, together with each
// type of the module that those names lead to.
//
// apidiff knows a type of another package by its path and name alone. So it calls
// a move behind an alias a change, and after the move it never looks inside the
// type. In one package it compares every field and method, wherever they live.
func flatten(module string, public []*types.Package) *types.Package {
	f := &flattener{
		module: module,
		flat:   types.NewPackage(module, "flat"),
		names:  map[*types.Named]string{},
		copies: map[types.Type]types.Type{},
	}
	objects := exportedObjects(public)
	for _, object := range objects {
		// A type with several public names is declared under the first.
		if named := namedBy(object); named != nil && f.names[named] == "" {
			f.names[named] = flatName(object)
		}
	}
	for _, object := range objects {
		f.flat.Scope().Insert(f.object(object))
	}
	return f.flat
}

func exportedObjects(packages []*types.Package) (objects []types.Object) {
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				objects = append(objects, pkg.Scope().Lookup(name))
			}
		}
	}
	return objects
}

func flatName(object types.Object) string {
	return exportedPrefix + object.Pkg().Path() + "." + object.Name()
}

// namedBy returns the defined type that object declares or is an alias of, or nil.
func namedBy(object types.Object) *types.Named {
	if _, isType := object.(*types.TypeName); !isType {
		return nil
	}
	named, _ := types.Unalias(object.Type()).(*types.Named)
	if alias, ok := object.Type().(*types.Alias); ok && named != nil && renamesGeneric(alias, named) {
		return named.Origin()
	}
	return named
}

// renamesGeneric reports whether alias has the form type A[P, Q] = pkg.B[P, Q].
func renamesGeneric(alias *types.Alias, named *types.Named) bool {
	params, args := slices.Collect(alias.TypeParams().TypeParams()), slices.Collect(named.TypeArgs().Types())
	return slices.EqualFunc(params, args, func(param *types.TypeParam, arg types.Type) bool { return arg == param })
}

type flattener struct {
	module string
	flat   *types.Package
	names  map[*types.Named]string   // public names
	copies map[types.Type]types.Type // of defined types and type parameters, which may refer to themselves
}

func (f *flattener) object(object types.Object) types.Object {
	name, typ := flatName(object), object.Type()
	if named := namedBy(object); named != nil {
		typ = named
	}
	typ = f.copy(typ)
	switch object := object.(type) {
	case *types.Const:
		return types.NewConst(token.NoPos, f.flat, name, typ, object.Val())
	case *types.Var:
		return types.NewVar(token.NoPos, f.flat, name, typ)
	case *types.Func:
		return types.NewFunc(token.NoPos, f.flat, name, typ.(*types.Signature))
	}
	if named, ok := typ.(*types.Named); ok && named.Obj().Name() == name {
		return named.Obj()
	}
	return types.NewTypeName(token.NoPos, f.flat, name, typ) // an alias
}

func (f *flattener) copy(typ types.Type) types.Type {
	typ = types.Unalias(typ)
	if done := f.copies[typ]; done != nil {
		return done
	}
	switch t := typ.(type) {
	case *types.Named:
		return f.named(t)
	case *types.TypeParam:
		param := types.NewTypeParam(types.NewTypeName(token.NoPos, f.flat, t.Obj().Name(), nil), nil)
		f.copies[t] = param
		return param
	case *types.Pointer:
		return types.NewPointer(f.copy(t.Elem()))
	case *types.Slice:
		return types.NewSlice(f.copy(t.Elem()))
	case *types.Array:
		return types.NewArray(f.copy(t.Elem()), t.Len())
	case *types.Map:
		return types.NewMap(f.copy(t.Key()), f.copy(t.Elem()))
	case *types.Chan:
		return types.NewChan(t.Dir(), f.copy(t.Elem()))
	case *types.Struct:
		return f.structure(t)
	case *types.Signature:
		return f.signature(t)
	case *types.Interface:
		return types.NewInterfaceType(each(t.ExplicitMethods(), f.method), each(t.EmbeddedTypes(), f.copy))
	case *types.Union:
		return types.NewUnion(each(t.Terms(), func(term *types.Term) *types.Term {
			return types.NewTerm(term.Tilde(), f.copy(term.Type()))
		}))
	}
	return typ // a basic type
}

func (f *flattener) named(t *types.Named) types.Type {
	if t.Origin() != t {
		// With no validation there is no error.
		instance, _ := types.Instantiate(nil, f.copy(t.Origin()), each(t.TypeArgs().Types(), f.copy), false)
		return instance
	}
	pkg := t.Obj().Pkg()
	if pkg == nil || !strings.HasPrefix(pkg.Path()+"/", f.module+"/") {
		return t
	}
	name := f.names[t]
	if name == "" {
		name = pkg.Path() + "." + t.Obj().Name()
	}
	named := types.NewNamed(types.NewTypeName(token.NoPos, f.flat, name, nil), nil, nil)
	f.copies[t] = named
	named.SetTypeParams(f.typeParams(t.TypeParams()))
	f.constrain(t.TypeParams())
	named.SetUnderlying(f.copy(t.Underlying()))
	for method := range t.Methods() {
		named.AddMethod(f.method(method))
	}
	return named
}

func (f *flattener) structure(t *types.Struct) *types.Struct {
	tags := make([]string, t.NumFields())
	for i := range tags {
		tags[i] = t.Tag(i)
	}
	return types.NewStruct(each(t.Fields(), func(field *types.Var) *types.Var {
		return types.NewField(token.NoPos, f.flat, field.Name(), f.copy(field.Type()), field.Embedded())
	}), tags)
}

func (f *flattener) method(method *types.Func) *types.Func {
	return types.NewFunc(token.NoPos, f.flat, method.Name(), f.signature(method.Signature()))
}

func (f *flattener) signature(t *types.Signature) *types.Signature {
	var receiver *types.Var
	if t.Recv() != nil {
		// An interface with no name is its own receiver, and go/types fills that in.
		if _, unnamed := t.Recv().Type().(*types.Interface); !unnamed {
			receiver = f.variable(t.Recv())
		}
	}
	params, results := each(t.Params().Variables(), f.variable), each(t.Results().Variables(), f.variable)
	signature := types.NewSignatureType(receiver, f.typeParams(t.RecvTypeParams()), f.typeParams(t.TypeParams()),
		types.NewTuple(params...), types.NewTuple(results...), t.Variadic())
	f.constrain(t.RecvTypeParams())
	f.constrain(t.TypeParams())
	return signature
}

func (f *flattener) variable(v *types.Var) *types.Var {
	return types.NewParam(token.NoPos, f.flat, v.Name(), f.copy(v.Type()))
}

func (f *flattener) typeParams(list *types.TypeParamList) []*types.TypeParam {
	return each(list.TypeParams(), func(param *types.TypeParam) *types.TypeParam { return f.copy(param).(*types.TypeParam) })
}

// constrain is a step of its own, because a constraint may name the type that it is part of.
func (f *flattener) constrain(list *types.TypeParamList) {
	for param := range list.TypeParams() {
		f.copy(param).(*types.TypeParam).SetConstraint(f.copy(param.Constraint()))
	}
}

func each[T any](items func(yield func(T) bool), convert func(T) T) (converted []T) {
	for item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}
