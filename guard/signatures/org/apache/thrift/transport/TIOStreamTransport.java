package org.apache.thrift.transport;

import java.io.InputStream;
import java.io.OutputStream;

public class TIOStreamTransport extends TTransport {
    public TIOStreamTransport(InputStream input, OutputStream output) {}
}
