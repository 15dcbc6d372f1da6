package org.apache.thrift;

public interface TProcessor {}
